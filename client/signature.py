"""The server's signature on a model file, which lies beside the file with the PKI's root."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from defend_common.errors import InputError
from defend_wire.statements import File, Plan, Release

if TYPE_CHECKING:
    from pki.trust import Trust

MODEL, PREVIOUS = "model.safetensors", "previous.safetensors"


class Signature(NamedTuple):
    """A signed plan that offers a model."""

    text: bytes
    campaign: str
    release: Release


def signature_path(model: Path) -> Path:
    """Where the signature of a model file lies."""
    return model.with_suffix(".signature.json")


def check_signature(model: Path) -> str | None:
    """The campaign that released a model file, or None if the file has no signature beside it.

    Raises `InputError` if the file is not what the server signed.
    """
    if model.suffix != ".safetensors" or not signature_path(model).exists():
        return None
    from pki.holder import ROOT  # only a signed model needs the PKI's libraries
    from pki.trust import Trust

    if not (root := model.with_name(ROOT)).exists():
        raise InputError(
            f"cannot verify {signature_path(model)}: copy the PKI's {ROOT} into its folder"
        )
    return find_signature(model, Trust.load(root)).campaign


def find_signature(model: Path, trust: "Trust") -> Signature:
    """The signature that covers a model file. Raises `InputError` if none does."""
    from pki.certificates import Role
    from pki.messages import Signed

    file, own = File.of(model), signature_path(model)
    problem = f"{model} is not the file that the server signed in {own.name}"
    # A swap replaces the signature first. If it is cut short, the model is the previous one.
    for path in filter(Path.exists, (own, signature_path(model.with_name(PREVIOUS)))):
        try:
            text = path.read_bytes()
            plan, _ = trust.open(Signed.model_validate_json(text), Plan, Role.SERVER)
        except ValueError:
            problem = f"{path} is damaged, or no server of this PKI signed it"
            continue
        if (release := plan.offer.release) and release.model == file:
            return Signature(text, plan.campaign, release)
    raise InputError(problem)
