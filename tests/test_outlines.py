"""The radiologists' outlines in LIDC-IDRI's XML files."""

import json
from pathlib import Path

import numpy as np
import pytest
from makers import noisy_scan, write_series

from uqdiff.datamodules.formats import annotations


def contour(uid, left, top, right, bottom, includes="TRUE"):
    """The points lie on the rectangle's edge, pixel by pixel, as LIDC's do."""
    across, down = range(left, right), range(top, bottom)
    points = [(x, top) for x in across] + [(right, y) for y in down]
    points += [(x + 1, bottom) for x in reversed(across)] + [(left, y + 1) for y in reversed(down)]
    edges = "".join(
        f"<edgeMap><xCoord>{x}</xCoord><yCoord>{y}</yCoord></edgeMap>" for x, y in points or [(left, top)]
    )
    return f"<roi><imageSOP_UID>{uid}</imageSOP_UID><inclusion>{includes}</inclusion>{edges}</roi>"


def write_xml(path, *readers):
    sessions = "".join(
        f"<readingSession><unblindedReadNodule>{nodule}</unblindedReadNodule></readingSession>"
        for nodule in readers
    )
    Path(path).write_text(f'<LidcReadMessage xmlns="http://www.nih.gov">{sessions}</LidcReadMessage>')


def test_outlines_beside_a_scan_become_its_regions(ct):
    uid = write_series("scan", noisy_scan(0, slices=5))[3]
    hole, point = contour(uid, 5, 8, 6, 9, "FALSE"), contour(uid, 12, 12, 12, 12)
    nodule = contour(uid, 3, 6, 9, 11)
    write_xml("scan/1.xml", nodule + hole, nodule + hole, contour(uid, 3, 4, 9, 11), point)
    Path("scan/radiograph.xml").write_text("<IdriReadMessage/>")
    run = ct(task="ct_nodules", data="scan", cases=1)
    wanted = np.zeros((16, 16), bool)
    wanted[7:11, 4:9], wanted[8:10, 5:7] = True, False
    (region,) = run.summary["solvers"]["diffpir"]["regions"]
    assert region["pixels"] == wanted.sum()
    assert region["mean"]["truth"] == pytest.approx(noisy_scan(0, slices=5)[3][wanted].mean(), abs=0.1)


def test_real_outlines_give_the_published_masks(samples):
    folder = samples / "lidc_nodules"
    marks = {
        uid: own
        for path in (folder / "xml").iterdir()
        for uid, own in annotations.read_outlines(path).items()
    }
    with np.load(folder / "slices.npz") as arrays:
        masks = arrays["reader_masks"] != 0
    for nodule in json.loads((folder / "nodules.json").read_text()):
        ours = [annotations.filled(mark, (512, 512)) for mark in marks[nodule["sop_uid"]]]
        for mask in filter(np.any, masks[nodule["slice"]]):
            assert min((mask != one).sum() for one in ours) <= 0.01 * mask.sum()  # at a hole's edge
