"""The default defence: the stages of `defend_strategy.detector`, in order."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from defend_strategy.detector import bound, mixture, signals, validation, verdicts
from defend_strategy.detector.alibi import gain_elsewhere
from defend_strategy.detector.config import DetectorConfig
from defend_strategy.detector.lean import find_lean
from defend_strategy.detector.signals import Signals
from defend_strategy.detector.state import DetectorState
from defend_strategy.interface import Decision, Defence, Round, Setup, SetupError, Status, Verdict
from defend_strategy.neurons import OutputLayer, find_output_layer, magnitudes
from defend_strategy.weights import Weights, mean

_BROKEN = "The update breaks the model, so it was left out, with no penalty."


class _Run(NamedTuple):
    update: Weights
    profile: signals.Profile


class _Tried(NamedTuple):
    whole: _Run
    """Its sender is judged on this. Shortened, a flip would pass for a small change."""
    bounded: _Run
    """Only this bears on the model, and on how the other updates are judged."""


class DefaultDefence(Defence):
    """Drops an update on suspicion, and strikes a client at a stated error rate.

    It finds clients that teach the model to call one class another, provided that the model tells
    the two apart on the validation set. docs/defences.md gives the method.
    """

    least_validation = 5
    config = DetectorConfig()

    def __init__(self, setup: Setup, config: DetectorConfig | None = None) -> None:
        super().__init__(setup)
        self.config = config or self.config

    def decide(self, round_: Round) -> Decision:
        setup, config, state = self.setup, self.config, DetectorState.load(self.memory)
        received = round_.updates
        round_, reference = bound.clip(round_, setup, state.reference_length, config)
        state = replace(state, reference_length=reference)
        logits, layer = setup.logits(round_.model), self._output_layer(round_.model)
        outcome = {c: Verdict(Status.DROPPED, _BROKEN, self.ratings[c]) for c in round_.clients}
        analysis: dict[str, Any] = {"attacked": []}

        if tried := self._try_out(round_, received):
            state, measured = self._measure(state, round_.model, logits, tried, layer)
            means = [each.bounded.profile.means for each in tried.values()]
            trial = validation.Trial(setup.labels, logits, means)
            weighed, limits = self._weigh(state, measured, trial)
            evidence = dict(zip(tried, weighed, strict=True))
            retried = self._retry(round_.model, logits, tried, evidence)
            # The scores of a client that the server cannot judge say nothing of an attack.
            state = state.without([c for c, e in retried.items() if e.status != Status.STRUCK])
            analysis["attacked"] = mixture.attacked(state, len(setup.classes), limits)
            outcome |= {c: self._rate(c, each) for c, each in (evidence | retried).items()}
        self.memory = state.dump()

        kept = {c: tried[c].bounded.update for c in tried if outcome[c].status == Status.ACCEPTED}
        model, rolled_back = round_.model, False
        if kept:
            new = round_.aggregate(kept) if round_.aggregate else mean(list(kept.values()))
            rolled_back = validation.is_worse(setup.labels, logits, setup.logits(new))
            model = model if rolled_back else new
        if layer:
            analysis["magnitudes"] = magnitudes(layer.changes(round_)).tolist()
        attacked = [(each["pair"][0], each["pair"][1]) for each in analysis["attacked"]]
        return Decision(model, outcome, attacked, rolled_back, analysis)

    def reinstate(self, client: str) -> None:
        super().reinstate(client)
        self.memory = DetectorState.load(self.memory).without([client]).dump()

    def _output_layer(self, model: Weights) -> OutputLayer | None:
        if self.setup.output_layer:
            return find_output_layer(model, self.setup)
        with suppress(SetupError):  # with adapters alone, the logits must do
            return find_output_layer(model, self.setup)
        return None

    def _try_out(self, round_: Round, received: Sequence[Weights]) -> dict[str, _Tried]:
        """Each update whose validation logits are those of a working model."""
        setup = self.setup

        def run(update: Weights) -> _Run | None:
            works = np.abs(logits := setup.logits(update)).max() < signals.MAX_LOGIT
            return _Run(update, signals.profile(setup.labels, logits)) if works else None

        def both(update: Weights, shortened: Weights) -> _Tried | None:
            whole = run(update)
            bounded = whole if shortened is update or not whole else run(shortened)
            return _Tried(whole, bounded) if whole and bounded else None

        with ThreadPoolExecutor(setup.workers) as pool:
            results = (pool.map if setup.workers > 1 else map)(both, received, round_.updates)
            return {c: each for c, each in zip(round_.clients, results, strict=True) if each}

    def _measure(
        self,
        state: DetectorState,
        model: Weights,
        logits: np.ndarray,
        tried: dict[str, _Tried],
        layer: OutputLayer | None,
    ) -> tuple[DetectorState, Signals]:
        """The state with this round's scores, and the signals (updates x watched pairs)."""
        setup, config, bounded = self.setup, self.config, [each.bounded for each in tried.values()]
        sent = signals.baseline(setup.labels, logits, [run.profile for run in bounded], config)
        if layer:
            lean = find_lean(setup, layer, model, [run.update for run in bounded])
            sent = replace(sent, neurons=layer.neurons(model), lean=lean)

        def each() -> Iterator[Signals]:  # one at a time, as there may be a million pairs
            for (update, profile), _ in tried.values():
                yield signals.measure(sent, profile, layer.neurons(update) if layer else None)

        state = state.watching(len(setup.classes), (signals.score(s, config) for s in each()))
        rows = [[signal.take(state.pairs) for signal in own] for own in each()]
        measured = signals.discounted(Signals(*np.swapaxes(rows, 0, 1)), config)
        scored = np.isfinite(sent.units).take(state.pairs)
        return state.with_turns(
            list(tried), signals.score(measured, config), scored, config
        ), measured

    def _weigh(
        self, state: DetectorState, measured: Signals, trial: validation.Trial
    ) -> tuple[list[verdicts.Evidence], mixture.Thresholds]:
        """Each update's evidence, and the pairs' thresholds."""
        config, classes = self.config, len(self.setup.classes)
        pairs = np.column_stack(np.divmod(state.pairs, classes))
        scores, means = signals.score(measured, config), state.mean_scores[-len(trial.tried) :]
        suspicion = np.max([scores, means, config.blur_weight * measured.blurred], axis=0)
        limits = mixture.thresholds(state, classes, config)
        leading = mixture.leading(state.without(self.ratings.blacklist), config)
        drop = validation.drop_thresholds(trial, pairs, suspicion, leading, limits.drop, config)
        # Of two classes a flipper has one label left. So has an honest client with one class, and
        # its own BatchNorm statistics make that class look like both. No figure parts the two.
        if classes == 2 and state.reference_length[bound.STATISTICS] > 0:
            limits = limits._replace(strike=np.full_like(drop, np.inf))
        strike = np.where(signals.decisive(measured, classes, config), limits.strike, np.inf)
        final = mixture.Thresholds(drop, np.maximum(strike, drop))
        return verdicts.weigh(pairs, measured, scores, means, suspicion, final), limits

    def _retry(
        self,
        model: Weights,
        logits: np.ndarray,
        tried: dict[str, _Tried],
        evidence: dict[str, verdicts.Evidence],
    ) -> dict[str, verdicts.Evidence]:
        """The evidence of each update that faces a strike, after a trial on the other views."""
        setup, config = self.setup, self.config
        gain = gain_elsewhere(setup, model, signals.profile(setup.labels, logits).means, config)
        wholes = {c: tried[c].whole for c, e in evidence.items() if e.status == Status.STRUCK}
        return {
            client: evidence[client].retried(gain(update, profile.means), config)
            for client, (update, profile) in wholes.items()
        }

    def _rate(self, client: str, evidence: verdicts.Evidence) -> Verdict:
        reason, figures = evidence.reason(self.setup.classes), evidence.figures()
        if evidence.status == Status.DROPPED:
            return Verdict(Status.DROPPED, reason, self.ratings[client], figures)
        return self.rate(client, evidence.status == Status.STRUCK, reason, **figures)
