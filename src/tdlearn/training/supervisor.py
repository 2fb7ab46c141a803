"""What happens between a run's stretches: evaluation, reports, checkpoints and stopping."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from tdlearn import checkpoints, interrupts
from tdlearn.agents.base import Agent
from tdlearn.checkpoints import Saved
from tdlearn.errors import FileError
from tdlearn.policies.base import Policy
from tdlearn.policies.remembering import with_memory
from tdlearn.runners.base import Runner, Stretch
from tdlearn.spaces.window import Window
from tdlearn.training.folder import RunFolder, read_result
from tdlearn.training.history import Ledger
from tdlearn.training.keeping import Board, Checkpointer
from tdlearn.training.options import Options
from tdlearn.training.progress import Progress
from tdlearn.training.run import Run
from tdlearn.training.scores import Evaluation
from tdlearn.training.selection import Selector

_MOST_GROWTH = 16  # Early blocks are quick, as they make no updates.


@dataclass
class Supervisor:
    """Only time decides how long a stretch is, and nothing that is learned depends on that."""

    agent: Agent
    runner: Runner
    options: Options
    selector: Selector | None
    suboptimality: Callable[[Policy], float] | None
    window: Window | None
    folder: RunFolder | None
    board: Board | None
    display: Progress
    callback: Callable[[Run], bool | None] | None
    began: float
    stretch_seconds: float = 0.2  # Short enough for a live bar and a prompt Ctrl-C.

    def __post_init__(self) -> None:
        scores = ["evaluation"] + ["suboptimality"] * bool(self.suboptimality)
        turns = self.options.evaluations if self.selector or self.suboptimality else 0
        self._ledger = Ledger(self.options.steps, turns, scores, self.agent.schedules())
        self._updates, self._scored_at, self._earlier_seconds = 0, -1, 0.0
        self._pace, self._asked_at = 1, 0.0
        self._report_at = self._evaluate_at = 0
        self._saver: Checkpointer | None = None
        self._set_marks()
        self._plan_checkpoints()
        self.finished: Run | None = None
        """The run, if an earlier launch has finished it."""

    def first_reason(self) -> str | None:
        """Why a resumed run need not go on, if so. Its clock is none: each launch makes headway."""
        reason = self.attend() if self.runner.steps else None
        return None if reason == "max_seconds" else reason

    def blocks_wanted(self) -> int:
        limit: float = self._report_at if self.callback else self._evaluate_at
        limit = min(limit, self._saver.next_step) if self._saver else limit
        self._asked_at = time.perf_counter()
        return int(min(self._pace, -(-(limit - self.runner.steps) // self.runner.block_steps)))

    def take(self, stretch: Stretch) -> None:
        blocks, seconds = len(stretch.steps), time.perf_counter() - self._asked_at
        self._pace = max(
            1, min(_MOST_GROWTH * blocks, int(blocks * self.stretch_seconds / seconds))
        )
        self._updates += int(stretch.metrics["updates"].sum())
        self._ledger.add(stretch, self._seconds())

    def attend(self) -> str | None:
        """Do whatever has fallen due. Returns the reason to stop, if any."""
        steps, options, selector = self.runner.steps, self.options, self.selector
        done, reason = steps >= options.steps, None
        if steps >= self._evaluate_at:
            self._measure()
            if selector and self._scored_at < steps and (done or selector.has_time(steps)):
                self._evaluate(selector)
            self._evaluate_at = self._ledger.next_evaluation(steps)
        if steps >= self._report_at:
            self._report_at = self._ledger.next_report(steps)
            self._report()
            if self.callback and self.callback(self._so_far(None, None)):
                reason = "callback"
        self.display.reach(steps)
        if time.perf_counter() - self.began >= (options.max_seconds or math.inf):
            reason = reason or "max_seconds"
        best = selector.best_score if selector and self._scored_at == steps else -math.inf
        if options.stop_at is not None and best >= options.stop_at:
            return "stop_at"
        if done or reason:
            return "steps" if done else reason
        interrupts.check()
        if self._saver and self._saver.is_due(steps):
            self._checkpoint()
        return None

    def finish(self, reason: str | None) -> Run:
        complete, selector = reason in ("steps", "stop_at"), self.selector
        if not complete:
            # A run that goes on later must not remember the scores of this stop.
            self._checkpoint()
            self._saver = None
        if selector and self._scored_at < self.runner.steps:
            self._evaluate(selector)
        if reason != "steps":
            self._measure()
        run = self._so_far(reason, selector.final_score(self.runner.steps) if selector else None)
        if self.folder:
            self.folder.save_policy(run.policy)
            self.folder.save_history(run.history)
        if self.board:
            self.board.add(run.history)
        self._checkpoint(run)
        # Last, since a result with no checkpoint is taken for one that was deleted.
        if self.folder:
            self.folder.save_result(run.summary())
        return run

    def save_after(self, error: BaseException) -> None:
        if self.folder is None:
            return
        if stretch := self.runner.leftover():
            self.take(stretch)
        if self.runner.steps == 0 and isinstance(error, Exception) and not self.folder.resumed:
            self.folder.release()  # Nothing was learned, so the same command can be run again.
            return
        try:
            # The checkpoint comes first, as a job that is pre-empted may have little time left.
            goes_on = not interrupts.insisted() and self._checkpoint()
            self.folder.save_policy(self._chosen())
            self.folder.save_history(self._ledger.history())
            note = f"The policy and the metrics so far are saved in {self.folder.path}."
            if goes_on:
                note += " So is a checkpoint, which resume=True or `tdlearn resume` goes on from."
        except FileError as second:
            note = f"Saving the run failed too. {second}"
        error.add_note(note)

    def resume(self) -> None:
        """Go back to the folder's checkpoint."""
        assert self.folder
        with checkpoints.reading(self.folder.checkpoint) as saved:
            self.runner.load(saved["runner"])
            extended = self._ledger.load(saved["ledger"])
            if self.selector:
                self.selector.load(saved["selector"], self.agent, self.folder.checkpoint)
            self._updates, self._scored_at, self._earlier_seconds, *marks = saved["loop"]
            self._report_at, self._evaluate_at = marks
            if extended:
                self._set_marks()
            elif result := saved["result"]:
                evaluation = result["evaluation"] and Evaluation.from_data(result["evaluation"])
                self.finished = self._so_far(result["stop_reason"], evaluation, result["seconds"])
                if read_result(self.folder.path) is None:
                    self.folder.save_result(self.finished.summary())
        self._plan_checkpoints()

    def _checkpoint(self, run: Run | None = None) -> bool:
        def contents() -> Saved | None:
            runner, marks = self.runner.saved(), [self._report_at, self._evaluate_at]
            return runner and {
                "runner": runner,
                "ledger": self._ledger.saved(),
                "selector": self.selector and self.selector.saved(),
                "loop": [self._updates, self._scored_at, self._seconds(), *marks],
                "result": run and run.summary(),
            }

        return bool(self._saver and self._saver.save(contents, self.runner.steps))

    def _plan_checkpoints(self) -> None:
        every, runner = self.options.checkpoint_every, self.runner
        if self.folder:
            self._saver = Checkpointer(
                self.folder.checkpoint, every, runner.state_bytes, runner.steps
            )

    def _set_marks(self) -> None:
        self._report_at = self._ledger.next_report(self.runner.steps)
        self._evaluate_at = self._ledger.next_evaluation(self.runner.steps)

    def _report(self) -> None:
        if self.folder or self.display.shown:
            history = self._ledger.history(finished=False)
            self.display.report(history)
            if self.folder:
                self.folder.save_history(history)
            if self.board:
                self.board.add(history)

    def _evaluate(self, selector: Selector) -> None:
        policy = self.runner.policy
        self._ledger.add_score("evaluation", selector.consider(policy, self.runner.steps))
        self._scored_at = self.runner.steps
        if self.folder and selector.best is policy:
            self.folder.save_policy(self._chosen())

    def _measure(self) -> None:
        if self.suboptimality:
            self._ledger.add_score("suboptimality", self.suboptimality(self.runner.policy))

    def _chosen(self, last: Policy | None = None) -> Policy:
        return with_memory(
            (self.selector and self.selector.best) or last or self.runner.policy, self.window
        )

    def _so_far(
        self, reason: str | None, evaluation: Evaluation | None, seconds: float | None = None
    ) -> Run:
        last = self.runner.policy
        return Run(
            policy=self._chosen(last),
            last_policy=with_memory(last, self.window),
            evaluation=evaluation,
            history=self._ledger.history(),
            steps=self.runner.steps,
            updates=self._updates,
            seconds=seconds or self._seconds(),
            stop_reason=reason,
            runner=self.runner.name,
            out=self.folder.path if self.folder else None,
            agent=self.agent,
            options=self.options,
            make_model=getattr(self.runner, "learned_model", lambda: None)(),
        )

    def _seconds(self) -> float:
        return self._earlier_seconds + time.perf_counter() - self.began
