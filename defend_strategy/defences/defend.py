"""The default defence. docs/defences.md explains each step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from defend_strategy import neurons, validation
from defend_strategy.detector import bounds, probes, signals, suspicion
from defend_strategy.detector.evidence import Standings
from defend_strategy.detector.findings import Finding
from defend_strategy.detector.repair import Ledger
from defend_strategy.interface import Decision, Defence, Round, Status, Verdict
from defend_strategy.validation import Pair
from defend_strategy.weights import Weights, step

# Scores are in spreads of the honest updates.
DOUBTFUL = 1.0
MOST_ROLLBACKS = 2


@dataclass(frozen=True)
class Case:
    """All that is known in a round. Scores are arrays of updates x source x target."""

    scores: np.ndarray
    parts: dict[str, np.ndarray]
    standings: Standings
    findings: dict[Pair, Finding]
    cuts: dict[Pair, float]
    """The suspected pairs, each with the score above which an update is dropped."""

    @cached_property
    def foremost(self) -> Pair:
        return next(iter(self.findings), None) or self.standings.leading()[0]


class Defend(Defence):
    """Drops an update on suspicion, but strikes only when a group stands apart on one pair."""

    least_validation = 5
    reads_neurons = True
    weights = signals.WEIGHTS
    acts_from = 1
    """Before this round it only gathers evidence."""

    def decide(self, round_: Round) -> Decision:
        layer = neurons.find_output_layer(round_.model, self.setup)
        shares, acting = self.bound(round_), round_.number >= self.acts_from
        changes = layer.changes(round_) * shares[:, None, None]
        case = self.investigate(round_, layer, changes, shares)
        places = neurons.plane(neurons.pair_changes(changes, case.foremost))
        hiding = bounds.hiding(round_, changes, shares)
        verdicts = {
            client: self.judge(case, at, client, places[at], acting, bool(hiding[at]))
            for at, client in enumerate(round_.clients)
        }

        kept = [at for at, v in enumerate(verdicts.values()) if v.status == Status.ACCEPTED]
        shares = shares / max(len(kept), 1)
        model = step(round_.model, [round_.updates[at] for at in kept], shares[kept])
        ledger, repaired = Ledger(self.memory, model), list[str]()
        if rolled_back := acting and self.rejects(model, list(case.findings)):
            model, kept = round_.model, []
        for at, client in ((at, round_.clients[at]) for at in kept):
            if (doubt := float(case.standings.of[client][case.foremost])) > DOUBTFUL:
                ledger.enter(client, doubt, round_.updates[at], float(shares[at]), model)
        if acting:
            model, repaired = self.repair(model, ledger, case.standings.convicted(case.findings))

        analysis = {
            "magnitudes": neurons.magnitudes(changes).tolist(),
            "attacked": [{"pair": list(pair), **vars(f)} for pair, f in case.findings.items()],
            "repaired": repaired,
        }
        suspected = list(dict.fromkeys([*case.findings, *case.cuts]))
        return Decision(model, verdicts, suspected, rolled_back, analysis)

    def bound(self, round_: Round) -> np.ndarray:
        """The share of each update's change that counts."""
        return bounds.clipping(round_, self.memory.values.setdefault("lengths", {}))

    def investigate(
        self, round_: Round, layer: neurons.OutputLayer, changes: np.ndarray, shares: np.ndarray
    ) -> Case:
        """Score the updates on every pair, and add that to what earlier rounds have shown."""
        setup, memory, classes = self.setup, self.memory, len(self.setup.classes)
        logits = setup.logits(round_.model).astype(float)
        shifts = probes.logit_shifts(setup, round_, logits, shares)
        # An update that breaks the model says nothing about a pair. Validation will refuse it.
        shifts[~np.isfinite(shifts).all(axis=(1, 2))] = 0
        inputs = probes.layer_input(setup, layer, round_.model, changes)
        measured = signals.measure(setup.labels, logits, shifts, *inputs)
        scores, parts = self.score(round_.clients, measured)
        standings = Standings(memory, classes)
        standings.add(round_.clients, scores, probes.input_profiles(round_))
        scores = np.where(measured.blurring, scores, np.minimum(scores, 0))
        trial = suspicion.Trial(setup.labels, logits, shifts, scores)
        findings = self.find(standings, trial)
        cuts = self.suspect(trial, findings)
        for pair, finding in findings.items():
            cuts[pair] = min(finding.cut, cuts.get(pair, np.inf))
        return Case(scores, parts, standings, findings, cuts)

    def score(
        self, clients: Sequence[str], measured: signals.Signals
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each update's score on each pair: the mean of its standardised signals."""
        values, arrays = self.memory.values, self.memory.arrays
        # Updates shrink as training settles, which must not look like a change of spread.
        typical = values.get("lengths", {}).get("parameters", 1.0)
        trusted = [client not in values.get("doubted", {}) for client in clients]
        parts = signals.standardise(
            np.array([*measured.by_name.values()]) / typical, trusted, arrays
        )
        scores = np.average(
            parts, axis=0, weights=[self.weights[name] for name in measured.by_name]
        )
        return scores, dict(zip(measured.by_name, parts, strict=True))

    def find(self, standings: Standings, trial: suspicion.Trial) -> dict[Pair, Finding]:
        """The pairs on which a group of clients stands apart, and does harm."""
        harms = trial.harms(standings.leading(), self.memory.arrays)
        return standings.findings(harms, self.setup.seed)

    def suspect(self, trial: suspicion.Trial, findings: Collection[Pair]) -> dict[Pair, float]:
        """The pairs on which this round alone is reason to drop. Pulling back is none."""
        return trial.cuts(spared=[(target, source) for source, target in findings])

    def judge(
        self, case: Case, at: int, client: str, place: dict[str, float], acting: bool, hiding: bool
    ) -> Verdict:
        """Accept, drop or strike one update."""
        score, standing = case.scores[at], case.standings.of[client]
        fences = {pair: finding.fence for pair, finding in case.findings.items() if finding.certain}
        charged = [pair for pair, fence in fences.items() if standing[pair] > fence]
        proven = [pair for pair in charged if score[pair] > fences[pair]]
        suspect = [pair for pair, cut in case.cuts.items() if score[pair] > cut]
        pair = max(proven or charged or suspect or [case.foremost], key=score.__getitem__)
        evidence = {
            "score": float(score[pair]),
            "standing": float(standing[pair]),
            **{name: float(part[at][pair]) for name, part in case.parts.items()},
            **place,
        }
        # Dropping on a near miss must not narrow the reference, or it would make more near misses.
        doubted = self.memory.values.setdefault("doubted", {})
        doubted.pop(client, None)
        if charged or (suspect and case.cuts[pair] < DOUBTFUL):
            doubted[client] = True
        flip = f"{self.setup.classes[pair[0]]} as {self.setup.classes[pair[1]]}"
        if not acting:
            return Verdict(Status.ACCEPTED, "only recorded", self.ratings[client], evidence)
        if proven and not case.standings.is_unusual(client):
            reason = f"teaches {flip}, a pair that is under attack"
            return self.rate(client, True, reason, fence=fences[pair], **evidence)
        if hiding:
            reason = "changes the model but leaves its output layer as it was"
            return Verdict(Status.DROPPED, reason, self.ratings[client], evidence)
        if charged or suspect:
            reason = f"has been teaching {flip}" if charged else f"may teach {flip}"
            return Verdict(Status.DROPPED, reason, self.ratings[client], evidence)
        return self.rate(client, False, "no sign of flipped labels", **evidence)

    def rejects(self, model: Weights, pairs: Sequence[Pair]) -> bool:
        """Whether `model` is clearly worse than the best accepted one, in GAcc or on a pair.

        It gives way after a few refusals in a row, since a lucky best must not end training.
        """
        memory, logits = self.memory, self.setup.logits(model)
        if not np.isfinite(logits).all():
            return True
        new = validation.confusion(self.setup.labels, logits)
        best, rollbacks = memory.arrays.get("best", new), memory.values.get("rollbacks", 0)
        worse = int(best.trace() - new.trace()) > validation.THRESHOLD * int(new.sum()) or any(
            validation.got_worse(best, new, pair) for pair in pairs
        )
        rejected = worse and rollbacks < MOST_ROLLBACKS
        memory.values["rollbacks"] = rollbacks + 1 if rejected else 0
        if not rejected and (worse or new.trace() >= best.trace()):
            memory.arrays["best"] = new
        return rejected

    def repair(
        self, model: Weights, ledger: Ledger, convicted: Collection[str]
    ) -> tuple[Weights, list[str]]:
        """Take the earlier updates of the convicted out of `model`."""
        labels, logits = self.setup.labels, self.setup.logits
        return ledger.repair(
            model, convicted, lambda m: validation.losses(labels, logits(m)).mean()
        )

    def reinstate(self, client: str) -> None:
        super().reinstate(client)
        Standings(self.memory, len(self.setup.classes)).forget([client])
        self.memory.values.get("doubted", {}).pop(client, None)
