"""The server's signature on a model file, which lies beside the file with the PKI's root."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from defend_common.errors import InputError
from defend_wire.statements import File, Plan, Release

if TYPE_CHECKING:
    from pki.trust import Trust

MODEL, PREVIOUS = "model.safetensors", "previous.safetensors"
log = logging.getLogger("defend")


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

    if (root := model.with_name(ROOT)).exists():
        return find_signature(model, Trust.load(root)).campaign
    campaign = find_signature(model, None).campaign
    log.warning("%s has the signed hash. To check who signed it, put %s beside it", model, ROOT)
    return campaign


def find_signature(model: Path, trust: "Trust | None") -> Signature:
    """The signature that covers a model file. Raises `InputError` if none does.

    Without `trust` only the hash is checked, which shows damage and not forgery.
    """
    from pki.certificates import Role
    from pki.messages import Signed

    file, own = File.of(model), signature_path(model)
    problem = f"{model} is not the file that the server signed in {own.name}"
    # A swap replaces the signature first. If it is cut short, the model is the previous one.
    for path in filter(Path.exists, (own, signature_path(model.with_name(PREVIOUS)))):
        try:
            signed = Signed.model_validate_json(text := path.read_bytes())
            plan = Plan.model_validate_json(signed.body)
            if trust:
                trust.open(signed, Plan, Role.SERVER)
        except ValueError:
            problem = f"{path} is damaged, or no server of this PKI signed it"
            continue
        if (release := plan.offer.release) and release.model == file:
            return Signature(text, plan.campaign, release)
    raise InputError(problem)
