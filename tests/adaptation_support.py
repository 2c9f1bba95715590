"""Helpers for the tests of adaptation."""

from dataclasses import replace

from safetensors.torch import save_file

OFF = ("privacy.noise=off", "training.steps=15")


def rewritten(patients, folder, change):
    """Copies of the patients, whose tensors `change(patient, tensors)` alters in place."""
    copies = []
    for patient in patients:
        tensors = patient.stacked()
        change(patient, tensors)
        save_file(tensors, folder / patient.id)
        copies.append(replace(patient, file=folder / patient.id))
    return copies
