"""Write one solver's maps as NIfTI, DICOM or TIFF."""

import logging
from pathlib import Path

from uqdiff.domains import CT
from uqdiff.exports.stacks import Stack, stacks_of, volumes_of
from uqdiff.exports.writers import DicomWriter, write_nifti, write_tiff
from uqdiff.options import ExportOptions
from uqdiff.runs.store import Store, read_maps
from uqdiff.scoring import chosen_solver
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import claimed, file_name, require_free
from uqdiff.support.progress import progress

log = logging.getLogger(__name__)


def run_export(options: ExportOptions) -> Path:
    store, kind, draws = Store(options.run), options.format, options.draws
    label, entry = chosen_solver(store, options.solver)
    if draws > entry["draws"]:
        raise UqdiffError(f"--draws is {draws}, and {label} has {entry['draws']} draws of each case.")
    if (channels := len(read_maps(store.maps_path(label), 0).get("mean", [0]))) > 1:
        raise UqdiffError(
            f"export writes grey images, and these have {channels} channels. Read maps/ with h5py."
        )
    cases = [case for case, scores in enumerate(entry["per_case"]) if scores]
    if len(cases) < store.cases:
        log.warning("%s diverged on %d cases, which are left out.", label, store.cases - len(cases))
    stacks, out = _fitting(stacks_of(store, cases), kind), options.out or store.path / f"{kind}-{label}"
    folders = [out / f"case{min(stack.cases):03d}_{file_name(stack.patient)}" for stack in stacks]
    require_free(out, [folder.name for folder in folders])
    unit = f" in {store.domain.unit}" if store.domain.unit else ""
    with claimed(out):
        for stack, folder in progress([*zip(stacks, folders, strict=True)], "Exporting", unit="volume"):
            writers = {"nifti": write_nifti, "tiff": write_tiff}
            write = writers.get(kind) or DicomWriter(stack, isinstance(store.domain, CT))
            for name, volume in volumes_of(store, label, stack, draws):
                write(folder / name, volume, stack, f"uqdiff {name}{unit}, {label}")
    if not all(stack.is_sized for stack in stacks):
        log.warning("The run does not say where its images lie, so they get 1 mm pixels at the origin.")
    elif not all(stack.is_located for stack in stacks):
        log.warning(
            "The pixels have their true size, but the slices' places are unknown. They start at the "
            "origin, a pixel apart."
        )
    if any(len(stack.cases) > 1 for stack in stacks):
        log.info(
            "Slices are sampled independently. A volume's draws and bounds are not those of a 3D posterior."
        )
    if not entry.get("calibration"):
        log.info("There are no bounds, since %s was run without --calibration.", label)
    log.info("Wrote %d cases%s to %d folders in %s.", len(cases), unit, len(stacks), out)
    return out


def _fitting(stacks: list[Stack], kind: str) -> list[Stack]:
    """DICOM gives each slice its own position. The other formats would misplace those of an uneven stack."""
    if kind == "dicom" or all(stack.is_even for stack in stacks):
        return stacks
    log.warning("Some slices are unevenly spaced, so each gets its own file. DICOM would keep them together.")
    return [part for stack in stacks for part in ([stack] if stack.is_even else stack.single_slices())]
