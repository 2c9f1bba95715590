"""A trained network on disk, with its study, its guarantee and its public files."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open

from gnnmed.errors import InputError
from gnnmed.network import Network
from gnnmed.options import validate
from gnnmed.plugins import only
from gnnmed.public_file import keep_public_file, public_files
from gnnmed.storage.files import write_whole
from gnnmed.storage.tensors import tensor_bytes
from gnnmed.study import Study

FORMAT = "gnnmed-model-1"


class SavedModel(NamedTuple):
    study: Study
    network: Network
    guarantee: dict[str, Any]


def guarantee(study: Study, *, seeded: bool = False) -> dict[str, Any]:
    """What a study's releases promise. Seeded noise can be subtracted, and so promises nothing."""
    privacy = study.privacy
    earlier = study.start.earlier.guarantee if study.start else None
    return {
        "private": study.private and not seeded and (earlier is None or earlier["private"]),
        **({"earlier": earlier} if earlier else {}),
        "seeded": seeded,
        "unit": "patient",
        "noise": privacy.noise,
        "tolerate": privacy.tolerate if privacy.noise == "shared" else None,
        "epsilon": privacy.epsilon if study.private else None,
        "delta": privacy.delta if study.private else None,
    }


def model_bytes(model: SavedModel) -> bytes:
    tensors = model.network.state_dict()
    for file in public_files(model.study):
        content = bytearray(file.path.read_bytes())
        tensors[f"public/{file.sha256}"] = torch.frombuffer(content, dtype=torch.uint8)
    sites = sorted(model.network.site.known.items())
    for at, (_, correction) in enumerate(sites):
        tensors |= {f"site/{at}/{part}": value for part, value in correction.items()}
    metadata = {
        "sites": json.dumps([name for name, _ in sites]),
        "format": FORMAT,
        "study": model.study.model_dump_json(),
        "guarantee": json.dumps(model.guarantee),
        "public": json.dumps([file.model_dump() for file in public_files(model.study)]),
    }
    return tensor_bytes(tensors, metadata)


def save_model(path: Path, model: SavedModel) -> None:
    write_whole(path, model_bytes(model))


def load_model(path: Path, plugins: Collection[str] | None = ()) -> SavedModel:
    """The file may have come from anyone, so it can load only these `plugins`, or any if None."""
    if not path.is_file():
        rule = "This is a folder." if path.is_dir() else "There is no such file."
        raise InputError(rule, file=path, mend="Name a model.safetensors that gnnmed wrote.")
    try:
        with safe_open(path, "pt") as stored:
            metadata = stored.metadata() or {}
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        mend = "Name a model.safetensors that gnnmed wrote. If it is one, copy it again."
        raise InputError(f"The model cannot be read: {error}.", file=path, mend=mend) from None
    if metadata.get("format") != FORMAT:
        rule = f'The model has format "{metadata.get("format")}", and this gnnmed reads "{FORMAT}".'
        raise InputError(rule, file=path, mend="If gnnmed wrote it, upgrade gnnmed.")
    try:
        with only(plugins):
            return _unpacked(path, metadata, tensors)
    except (LookupError, ValueError, TypeError, RuntimeError) as error:
        rule = f"The model is damaged, or does not fit its own study: {str(error)[:300]}"
        raise InputError(rule, file=path, mend="Fetch it again.") from None


def _unpacked(path: Path, metadata: dict[str, str], tensors: dict[str, torch.Tensor]) -> SavedModel:
    if not all(value.isfinite().all() for value in tensors.values()):
        raise ValueError("a value is not finite.")
    folder = Path(tempfile.mkdtemp(prefix="gnnmed-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file in json.loads(metadata["public"]):
        content = tensors[f"public/{file['sha256']}"].numpy().tobytes()
        keep_public_file(folder, file["name"], content)
    context = {"folders": [folder], "resolved": True}
    study = validate(Study, json.loads(metadata["study"]), file=path, context=context)
    network = Network(study)
    network.load_state_dict({k: v for k, v in tensors.items() if "/" not in k})
    sites = json.loads(metadata["sites"])
    network.site.known = {name: {} for name in sites}
    for key, value in tensors.items():
        if key.startswith("site/"):
            _, at, part = key.split("/")
            network.site.known[sites[int(at)]][part] = value
    return SavedModel(study, network.eval(), json.loads(metadata["guarantee"]))
