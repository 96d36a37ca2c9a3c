"""The default defence: the stages of `defend_strategy.detector`, in order."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from defend_strategy.detector import bound, mixture, signals, validation, verdicts
from defend_strategy.detector.config import DetectorConfig
from defend_strategy.detector.lean import find_lean
from defend_strategy.detector.signals import Signals
from defend_strategy.detector.state import DetectorState
from defend_strategy.interface import Decision, Defence, Round, Setup, SetupError, Status, Verdict
from defend_strategy.neurons import OutputLayer, find_output_layer, magnitudes
from defend_strategy.weights import Weights, mean

_BROKEN = "The update breaks the model, so it was left out, with no penalty."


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
        round_, reference = bound.clip(round_, setup, state.reference_length, config)
        state = replace(state, reference_length=reference)
        updates = dict(zip(round_.clients, round_.updates, strict=True))
        logits, layer = setup.logits(round_.model), self._output_layer(round_.model)
        outcome = {c: Verdict(Status.DROPPED, _BROKEN, self.ratings[c]) for c in updates}
        analysis: dict[str, Any] = {"attacked": []}

        if tried := dict(self._try_out(updates)):
            state, measured = self._measure(state, round_.model, updates, logits, tried, layer)
            trial = validation.Trial(setup.labels, logits, [each.means for each in tried.values()])
            evidence, analysis["attacked"] = self._weigh(state, measured, trial)
            outcome |= {c: self._rate(c, each) for c, each in zip(tried, evidence, strict=True)}
        self.memory = state.dump()

        kept = {c: updates[c] for c, v in outcome.items() if v.status == Status.ACCEPTED}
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

    def _try_out(self, updates: dict[str, Weights]) -> Iterator[tuple[str, signals.Profile]]:
        """The profile of each update whose validation logits are those of a working model."""
        setup = self.setup

        def profile(update: Weights) -> signals.Profile | None:
            works = np.abs(logits := setup.logits(update)).max() < signals.MAX_LOGIT
            return signals.profile(setup.labels, logits) if works else None

        with ThreadPoolExecutor(setup.workers) as pool:
            results = (pool.map if setup.workers > 1 else map)(profile, updates.values())
            yield from ((c, each) for c, each in zip(updates, results, strict=True) if each)

    def _measure(
        self,
        state: DetectorState,
        model: Weights,
        updates: dict[str, Weights],
        logits: np.ndarray,
        tried: dict[str, signals.Profile],
        layer: OutputLayer | None,
    ) -> tuple[DetectorState, Signals]:
        """The state with this round's scores, and the signals (updates x watched pairs)."""
        setup, config = self.setup, self.config
        sent = signals.baseline(setup.labels, logits, tried.values(), config)
        if layer:
            lean = find_lean(setup, layer, model, [updates[client] for client in tried])
            sent = replace(sent, neurons=layer.neurons(model), lean=lean)

        def each() -> Iterator[Signals]:  # one at a time, as there may be a million pairs
            for client, means in tried.items():
                yield signals.measure(
                    sent, means, layer.neurons(updates[client]) if layer else None
                )

        state = state.watching(len(setup.classes), (signals.score(s, config) for s in each()))
        rows = [[signal.take(state.pairs) for signal in own] for own in each()]
        measured = signals.discounted(Signals(*np.swapaxes(rows, 0, 1)), config)
        scored = np.isfinite(sent.units).take(state.pairs)
        return state.with_turns(
            list(tried), signals.score(measured, config), scored, config
        ), measured

    def _weigh(
        self, state: DetectorState, measured: Signals, trial: validation.Trial
    ) -> tuple[list[verdicts.Evidence], list[dict[str, Any]]]:
        """Each update's evidence, and the pairs that are under attack."""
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
        final = mixture.Thresholds(drop, np.maximum(limits.strike, drop))
        evidence = verdicts.weigh(pairs, measured, scores, means, suspicion, final)
        return evidence, mixture.attacked(pairs, state.mean_scores, limits)

    def _rate(self, client: str, evidence: verdicts.Evidence) -> Verdict:
        reason, figures = evidence.reason(self.setup.classes), evidence.figures()
        if evidence.status == Status.DROPPED:
            return Verdict(Status.DROPPED, reason, self.ratings[client], figures)
        return self.rate(client, evidence.status == Status.STRUCK, reason, **figures)
