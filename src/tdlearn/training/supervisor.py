"""What happens between a run's stretches: evaluation, reports, checkpoints and stopping."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tdlearn import checkpoints, interrupts
from tdlearn.agents.base import Agent
from tdlearn.checkpoints import Saved
from tdlearn.errors import FileError
from tdlearn.horizon import Horizon
from tdlearn.policies.base import Policy
from tdlearn.policies.loading import POLICY_FILE, load
from tdlearn.runners.base import Runner, Stretch
from tdlearn.training.folder import RunFolder, read_result
from tdlearn.training.history import Ledger
from tdlearn.training.keeping import Board, Checkpointer
from tdlearn.training.options import Options
from tdlearn.training.problem import Problem
from tdlearn.training.progress import Progress
from tdlearn.training.run import Run
from tdlearn.training.scores import Evaluation
from tdlearn.training.selection import Selector
from tdlearn.training.tails import Tails

_MOST_GROWTH = 16  # Early blocks are quick, as they make no updates.


@dataclass
class Supervisor:
    """Only time decides how long a stretch is, and nothing that is learned depends on that."""

    agent: Agent
    runner: Runner
    options: Options
    selector: Selector | None
    horizon: Horizon | None
    suboptimality: Callable[[Policy], float] | None
    for_user: Callable[[Policy], Policy]
    """Turns a runner's policy into one for the environment's own observations."""
    folder: RunFolder | None
    problem: Problem | None
    board: Board | None
    display: Progress
    callback: Callable[[Run], bool | None] | None
    began: float
    stretch_seconds: float = 0.2  # Short enough for a live bar and a prompt Ctrl-C.

    def __post_init__(self) -> None:
        scores = ["evaluation"] + ["suboptimality"] * bool(self.suboptimality)
        turns = self.options.evaluations if self.selector or self.suboptimality else 0
        self._ledger = Ledger(self.options.steps, turns, scores, self.agent.schedules())
        self._tails = Tails()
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
        limit = min(limit, self.horizon.next_revision) if self.horizon else limit
        self._asked_at = time.perf_counter()
        return int(min(self._pace, -(-(limit - self.runner.steps) // self.runner.block_steps)))

    def take(self, stretch: Stretch) -> None:
        blocks, seconds = len(stretch.steps), time.perf_counter() - self._asked_at
        self._pace = max(
            1, min(_MOST_GROWTH * blocks, int(blocks * self.stretch_seconds / seconds))
        )
        self._updates += int(stretch.metrics["updates"].sum())
        self._ledger.add(stretch, self._seconds())
        self._tails.add(stretch)
        if self.horizon and self.horizon.add(stretch.episodes, int(stretch.steps[-1])):
            self._set_discount(self.horizon.discount)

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
            if self.callback and self.callback(self._so_far()):
                reason = "callback"
        self.display.reach(steps)
        if time.perf_counter() - self.began >= (options.max_seconds or math.inf):
            reason = reason or "max_seconds"
        if selector and selector.has_reached_goal(steps):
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
        run = self._so_far(reason)
        if selector:
            steps, last = self.runner.steps, self._snapshot()
            chosen = selector.choose(last, steps, self._tails)
            evaluation, shipped = selector.final_score(chosen, steps), self.for_user(chosen)
            last = shipped if chosen is last else self.for_user(last)
            run = replace(
                run,
                policy=shipped,
                last_policy=last,
                evaluation=evaluation,
                seconds=self._seconds(),
            )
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
            self.folder.save_policy(self.for_user(self._snapshot()))
            self.folder.save_history(self._ledger.history())
            note = f"The policy and the metrics so far are saved in {self.folder.path}."
            if goes_on:
                note += " So is a checkpoint, which resume=True or `tdlearn resume` goes on from."
        except FileError as second:
            note = f"Saving the run failed too. {second}"
        error.add_note(note)

    def resume(self, checks_problem: bool) -> None:
        """Go back to the folder's checkpoint."""
        assert self.folder
        assert self.problem
        with checkpoints.reading(self.folder.checkpoint) as saved:
            if checks_problem and saved["problem"]:
                self.problem.check(saved["problem"], self.folder.path)
            if self.horizon:
                self.horizon.load(saved["horizon"])
                self._set_discount(self.horizon.discount)
            if saved["tails"]:
                self._tails.load(saved["tails"])
            self.runner.load(saved["runner"])
            extended = self._ledger.load(saved["ledger"])
            if self.selector:
                self.selector.load(saved["selector"], self.agent, self.folder.checkpoint)
            self._updates, self._scored_at, self._earlier_seconds, *marks = saved["loop"]
            self._report_at, self._evaluate_at = marks
            if extended:
                self._set_marks()
            elif result := saved["result"]:
                self.finished = self._as_finished(result, self.folder.path / POLICY_FILE)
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
                "horizon": self.horizon and self.horizon.saved(),
                "tails": self._tails.saved(),
                "problem": self.problem and self.problem.saved(),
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
        policy = self._snapshot()
        self._ledger.add_score("evaluation", selector.consider(policy, self.runner.steps))
        self._scored_at = self.runner.steps
        if self.folder:
            self.folder.save_policy(self.for_user(policy))

    def _measure(self) -> None:
        if self.suboptimality:
            self._ledger.add_score("suboptimality", self.suboptimality(self.runner.policy))

    def _set_discount(self, discount: float) -> None:
        self.agent = self.agent.with_values({"discount": discount})
        self.runner.set_discount(discount)

    def _snapshot(self) -> Policy:
        policy = self.runner.policy
        if isinstance(policy, Policy):
            policy.training_returns = self._tails.around(self.runner.steps)
        return policy

    def _as_finished(self, result: Saved, policy_file: Path) -> Run:
        """The run as an earlier launch returned it."""
        run = self._so_far(result["stop_reason"])
        shipped = load(policy_file, self.agent) if policy_file.exists() else run.policy
        ours, theirs = (policy.contents()[1] for policy in (run.last_policy, shipped))
        is_last = all(np.array_equal(array, theirs.get(name)) for name, array in ours.items())  # type: ignore[arg-type]
        return replace(
            run,
            policy=shipped,
            last_policy=shipped if is_last else run.last_policy,
            evaluation=result["evaluation"] and Evaluation.from_data(result["evaluation"]),
            seconds=result["seconds"],
        )

    def _so_far(self, reason: str | None = None) -> Run:
        last = self.for_user(self._snapshot())
        return Run(
            policy=last,
            last_policy=last,
            evaluation=None,
            history=self._ledger.history(),
            steps=self.runner.steps,
            updates=self._updates,
            seconds=self._seconds(),
            stop_reason=reason,
            runner=self.runner.name,
            out=self.folder.path if self.folder else None,
            agent=self.agent,
            options=self.options,
            make_model=getattr(self.runner, "learned_model", lambda: None)(),
        )

    def _seconds(self) -> float:
        return self._earlier_seconds + time.perf_counter() - self.began
