"""Every tuning value of the default defence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectorConfig:
    """The defaults serve every data set and model. docs/defences.md explains the terms."""

    error_rate: float = 0.005
    """The expected share of honest clients among those beyond the strike threshold."""
    drop_rate: float = 0.02
    """The same for the drop threshold."""
    min_separation: float = 4.0
    """The standard errors by which the model must part two classes before their pair is scored."""
    min_gap: float = 2.0
    """A smaller gap counts as this many logits: honest clients overturn an unsure model too."""
    noise_gaps: float = 3.0
    """A gap counts as at least this many times what the round's updates widen it by."""
    min_support: float = 0.05
    """The shift and the neurons each gain this share of the erased gap, so that 0 is no alibi."""
    max_support: float = 1 / 3
    """The neurons count as at most this share of it."""
    max_shift: float = 4.0
    """An update that moves a boundary by more gaps is scored as if it had stopped there."""
    min_spread: float = 0.1
    """The least mean and spread of the honest clients' root scores, however alike they are."""
    blur_weight: float = 0.5
    """An update is suspected, though never struck, for this share of the gap that it blurs."""
    doubt_score: float = 0.08
    """Updates that score more are dropped if validation is clearly better without them."""
    doubt_share: float = 0.1
    """If more of the fleet keep scoring so on one pair, they are dropped unless they help."""
    loss_margin: float = 0.05
    """A change in the validation loss of a pair's classes that counts as clear."""
    length_bound: float = 3.0
    """An update counts for at most this many reference lengths."""
    memory_turns: int = 4
    """A client's mean score follows about this many of its latest turns."""

    @property
    def clear_gain(self) -> float:
        """The share by which an update must widen the gaps in another view to avert a strike."""
        return 2 * self.doubt_score

    @property
    def attack_score(self) -> float:
        """The least mean score of the attackers' component: four spreads above the honest one."""
        return (5 * self.min_spread) ** 2
