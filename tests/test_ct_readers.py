"""CT comes out in HU, upright and with its true aspect, or the cause is named."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from makers import noisy_scan, voc, write_dicom, write_npz, write_series
from test_data_ct import read, stacked

from uqdiff import UqdiffError
from uqdiff.datamodules import LungPETCTDxDataModule


@given(st.booleans(), st.booleans(), st.booleans(), st.integers(12, 20), st.sampled_from([1, 0.7, 1.5]))
def test_reorienting_a_series_changes_neither_images_nor_boxes(
    transposed, flip_rows, flip_columns, rows, step
):
    hu, box = noisy_scan(0, 2, rows, 16), np.zeros((2, rows, 16), bool)
    box[:, 2:5, 9:15] = True

    def cases(hu, box, across, down, spacing):
        with tempfile.TemporaryDirectory() as root:
            tags = {"ImageOrientationPatient": [*across, *down], "PixelSpacing": spacing}
            ys, xs = np.nonzero(box[0])
            for uid in write_series(root, np.ascontiguousarray(hu), **tags):
                Path(root, f"{uid}.xml").write_text(
                    voc((xs.min(), ys.min(), xs.max() + 1, ys.max() + 1), side=0)
                )
            return [(c.name, c.boxes, c.truth.tolist()) for c in read(root, 2, LungPETCTDxDataModule, 16)[0]]

    across, down, spacing = np.array([1, 0, 0]), np.array([0, 1, 0]), [step, 1]
    upright = cases(hu, box, across.tolist(), down.tolist(), spacing)
    if flip_rows:
        hu, box, down = hu[:, ::-1], box[:, ::-1], -down
    if flip_columns:
        hu, box, across = hu[..., ::-1], box[..., ::-1], -across
    if transposed:
        hu, box, across, down, spacing = hu.mT, box.mT, down, across, spacing[::-1]
    assert cases(hu, box, across.tolist(), down.tolist(), spacing) == upright


@pytest.mark.parametrize("kind", ["dicom", "npz"])
@pytest.mark.parametrize(("shape", "spacing"), [((32, 64), (1, 1)), ((32, 64), (2, 1)), ((64, 64), (0.5, 1))])
def test_a_disc_stays_round(kind, shape, spacing):
    y, x = (step * (np.arange(side) - side / 2 + 0.5) for side, step in zip(shape, spacing, strict=True))
    hu = np.where(np.hypot(y[:, None], x) < 12, 1000, -1000)[None]
    write_series("ct", hu, PixelSpacing=list(spacing)) if kind == "dicom" else write_npz(
        "ct/a", hu, pixel_mm=spacing
    )
    image = stacked("ct", count=1)[0, 0]  # 32 px over 64 mm
    assert image.sum() == pytest.approx(np.pi * 6**2, rel=0.03)
    assert (image > 0.5).any(0).sum() == (image > 0.5).any(1).sum() == 12


@pytest.mark.parametrize(
    "wrong",
    [
        lambda hu: hu + 1024,
        lambda hu: np.where(hu < -995, -2000, hu + 1024),  # with the scanner's padding
        lambda hu: hu - 1024,
        lambda hu: hu.astype("u2"),
        lambda hu: (hu + 1000) / 2000,
        lambda hu: (hu - hu.mean()) / hu.std(),
    ],
)
def test_values_that_are_not_hu_are_refused(wrong):
    write_npz("ct/a.npz", wrong(noisy_scan(0)))
    with pytest.raises(UqdiffError, match=r"a\.npz is not in Hounsfield units"):
        read("ct", 1)


def test_one_slice_without_its_rescale_is_named():
    write_series("ct", noisy_scan(0, 5))
    dataset = pydicom.dcmread("ct/1.dcm")
    del dataset.RescaleIntercept, dataset.RescaleSlope
    dataset.save_as("ct/1.dcm")
    with pytest.raises(UqdiffError, match=r"1\.dcm is not in Hounsfield units.*RescaleIntercept"):
        read("ct", 1)


def test_a_windowed_volume_gets_a_warning(caplog):
    write_npz("ct/a.npz", noisy_scan(0).clip(-160, 240))
    read("ct", 1)
    assert "least value is -160 HU" in caplog.text


@pytest.mark.parametrize(("z", "cause"), [(np.zeros(4), "1 distinct"), (np.arange(4) * 0.0025, "not metres")])
def test_positions_that_would_collapse_a_volume_are_refused(z, cause):
    write_npz("ct/a.npz", noisy_scan(0), z_mm=z)
    with pytest.raises(UqdiffError, match=cause):
        read("ct", 1)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "CT_SOM5 MIP"]}, "projections"),
        ({"SeriesDescription": "Lung_mip 10mm"}, "projections"),
        ({"RescaleType": "MGML"}, "not in HU"),
        ({"ImagePositionPatient": [0, 0, 0]}, "one position"),
    ],
)
def test_a_series_that_is_no_scan_is_skipped(tags, cause):
    write_series("ct", noisy_scan(0), **tags)
    with pytest.raises(UqdiffError, match=cause):
        read("ct", 1)


def test_an_archive_is_to_be_unpacked():
    with zipfile.ZipFile("scans.zip", "w") as archive:
        archive.writestr("a.dcm", "")
    with pytest.raises(UqdiffError, match="unpack"):
        read("scans.zip", 1)


def test_a_missing_decoder_is_not_blamed_on_the_download():
    write_dicom(Path("ct/a.dcm"), noisy_scan(0)[0], 0, syntax=pydicom.uid.RLELossless)
    dataset = pydicom.dcmread("ct/a.dcm")
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    dataset.save_as("ct/a.dcm")
    with pytest.raises(UqdiffError, match=r"no decoder is installed\. Install .*pylibjpeg"):
        read("ct", 1)


@pytest.mark.parametrize("arrays", [{"patient_id": [*"aabb"]}, {"pixel_mm": [0.6, 0.7, 0.8, 0.8]}])
def test_slices_of_several_scans_are_no_volume(arrays):
    write_npz("ct/a.npz", noisy_scan(0), **arrays)
    with pytest.raises(UqdiffError, match="a file of its own"):
        read("ct", 1)
