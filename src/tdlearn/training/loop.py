"""Advancing a runner, with evaluation, reports and stopping in between."""

import contextlib
import time
from collections.abc import Callable

from tdlearn.agents.base import Agent
from tdlearn.errors import FileError
from tdlearn.policies.base import Policy
from tdlearn.runners.base import Runner
from tdlearn.training.folder import RunFolder
from tdlearn.training.history import Ledger
from tdlearn.training.options import Options
from tdlearn.training.progress import Progress
from tdlearn.training.run import Run
from tdlearn.training.scores import Evaluation
from tdlearn.training.selection import Selector

_SECONDS_A_STRETCH = 0.2  # Short enough for a live bar and a prompt Ctrl-C.
_MOST_GROWTH = 16  # Early blocks are quick, as they make no updates.


class Loop:
    """Only time decides how long a stretch is, and nothing that is learned depends on that."""

    def __init__(
        self,
        agent: Agent,
        runner: Runner,
        options: Options,
        selector: Selector | None,
        suboptimality: Callable[[Policy], float] | None,
        folder: RunFolder | None,
        display: Progress,
        callback: Callable[[Run], bool | None] | None,
        began: float,
    ) -> None:
        self._runner, self._options, self._selector = runner, options, selector
        self._folder, self._display, self._callback = folder, display, callback
        self._suboptimality, self._began = suboptimality, began
        scores = ["evaluation"] + ["suboptimality"] * bool(suboptimality)
        turns = options.evaluations if selector or suboptimality else 0
        self._ledger = Ledger(options.steps, turns, scores, agent.schedules())
        self._updates = 0
        self._pace = 1
        self._scored_at = -1

    def run(self) -> Run:
        try:
            while (reason := self._go_on()) is None:
                pass
            if self._selector and self._scored_at < self._runner.steps:
                self._evaluate(self._selector)
            if reason != "steps":
                self._measure()
        except BaseException as error:
            if self._folder:
                self._save_after(error, self._folder)
            raise
        if self._folder:
            self._folder.save_policy(self._chosen())
            self._folder.save_history(self._ledger.history())
        evaluation = self._selector.final_score(self._runner.steps) if self._selector else None
        return self._so_far(reason, evaluation)

    def _go_on(self) -> str | None:
        """Advance by one stretch and do what falls due. Returns the reason to stop, if any."""
        runner, options, ledger = self._runner, self._options, self._ledger
        report_at, evaluate_at = (
            ledger.next_report(runner.steps),
            ledger.next_evaluation(runner.steps),
        )
        self._advance(report_at if self._callback else evaluate_at)

        done, reason = runner.steps >= options.steps, None
        if runner.steps >= evaluate_at:
            self._measure()
        selector = self._selector
        if selector and runner.steps >= evaluate_at and (done or selector.has_time(runner.steps)):
            score = self._evaluate(selector)
            if options.stop_at is not None and score >= options.stop_at:
                reason = "stop_at"
        if runner.steps >= report_at:
            if self._folder or self._display.shown:
                history = ledger.history(finished=False)
                self._display.report(history)
                if self._folder:
                    self._folder.save_history(history)
            if self._callback and self._callback(self._so_far(None, None)):
                reason = reason or "callback"
        self._display.reach(runner.steps)
        if options.max_seconds is not None and self._seconds() >= options.max_seconds:
            reason = reason or "max_seconds"
        return reason if reason == "stop_at" or not done else "steps"

    def _advance(self, limit: int) -> None:
        runner = self._runner
        blocks = min(self._pace, -(-(limit - runner.steps) // runner.block_steps))
        before = self._seconds()
        stretch = runner.advance(blocks)
        now = self._seconds()
        self._pace = max(
            1, min(_MOST_GROWTH * blocks, int(blocks * _SECONDS_A_STRETCH / (now - before)))
        )
        self._updates += int(stretch.metrics["updates"].sum())
        self._ledger.add(stretch, now)

    def _evaluate(self, selector: Selector) -> float:
        policy = self._runner.policy
        score = selector.consider(policy, self._runner.steps)
        self._scored_at = self._runner.steps
        self._ledger.add_score("evaluation", score)
        if self._folder and selector.best is policy:
            self._folder.save_policy(policy)
        return score

    def _measure(self) -> None:
        if self._suboptimality:
            self._ledger.add_score("suboptimality", self._suboptimality(self._runner.policy))

    def _chosen(self) -> Policy:
        return (self._selector and self._selector.best) or self._runner.policy

    def _save_after(self, error: BaseException, folder: RunFolder) -> None:
        if self._updates == 0 and self._scored_at < 0:
            folder.release()  # Nothing was learned, so the same command can be run again.
            return
        with contextlib.suppress(FileError):
            folder.save_policy(self._chosen())
            folder.save_history(self._ledger.history())
            error.add_note(f"The policy and the metrics so far are saved in {folder.path}.")

    def _so_far(self, reason: str | None, evaluation: Evaluation | None) -> Run:
        last = self._runner.policy
        return Run(
            policy=(self._selector and self._selector.best) or last,
            last_policy=last,
            evaluation=evaluation,
            history=self._ledger.history(),
            steps=self._runner.steps,
            updates=self._updates,
            seconds=self._seconds(),
            stop_reason=reason,
            runner=self._runner.name,
            make_model=getattr(self._runner, "learned_model", lambda: None)(),
            out=self._folder.path if self._folder else None,
        )

    def _seconds(self) -> float:
        return time.perf_counter() - self._began
