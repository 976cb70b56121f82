"""The image-classification task, and how images are decoded."""

import shutil

import numpy as np
import pytest
from PIL import Image

import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import IMAGES, start
from wherry_suites import UserError
from wherry_suites.data.images import open_image

PICTURE = np.kron(
    np.array([[[200, 30, 30], [30, 200, 30], [30, 30, 200]], [[0] * 3, [128] * 3, [255] * 3]]), np.ones((16, 16, 1))
).astype(np.uint8)
# How the stored pixels lie for each of EXIF's orientations.
STORED = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.transpose(1, 0, 2),
    6: lambda x: np.rot90(x),
    7: lambda x: x[::-1, ::-1].transpose(1, 0, 2),
    8: lambda x: np.rot90(x, -1),
}


def assert_shows(path, expected):
    """At the middle of each patch, where JPEG does no harm."""
    np.testing.assert_allclose(np.asarray(open_image(path), int)[8::16, 8::16], expected[8::16, 8::16], atol=3)


@pytest.mark.parametrize("orientation", STORED)
def test_each_orientation_is_turned_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation](PICTURE)).save(tmp_path / "a.jpg", exif=exif, quality=98)
    assert_shows(tmp_path / "a.jpg", PICTURE)


def test_each_mode_shows_what_a_person_sees(tmp_path):
    picture, grey = Image.fromarray(PICTURE), PICTURE[..., 0]
    clear = np.dstack([np.where(PICTURE.min(2, keepdims=True) == 255, 0, PICTURE), (PICTURE.min(2) < 255) * 255])
    for name, image, expected in [
        ("cmyk.jpg", picture.convert("CMYK"), PICTURE),
        ("palette.png", picture.quantize(), PICTURE),
        ("clear.png", Image.fromarray(clear.astype(np.uint8)), PICTURE),
        ("clear.gif", Image.fromarray(clear.astype(np.uint8)), PICTURE),
        ("16.png", Image.fromarray(grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
        ("16.tif", Image.fromarray(grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
    ]:
        image.save(tmp_path / name, quality=98) if name.endswith("jpg") else image.save(tmp_path / name)
        assert_shows(tmp_path / name, expected)


@pytest.mark.parametrize("name", ["0.jpg", "1.png"])
def test_a_corrupt_image_is_named_before_the_model_is_looked_for(pictures, tmp_path, name):
    path = shutil.copytree(pictures, tmp_path / "data") / "green" / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(UserError, match=f"green/{name} cannot be read as an image"):
        start("never looked for", tmp_path / "data", task=IMAGES)


def test_folders_and_tables_give_the_same_examples_and_one_label_map(jobs, pictures, tmp_path):
    folder = shutil.copytree(pictures, tmp_path / "data")
    shutil.copytree(folder / "red", folder / ".ipynb_checkpoints")
    for junk in ("red/._0.jpg", "red/Thumbs.db", "README.md"):
        (folder / junk).write_text("no image")
    rows = [f"{path.relative_to(pictures)};{path.parent.name}\n" for path in sorted(pictures.glob("*/*"))]
    (folder / "list.csv").write_text("File;Class\n" + "".join(rows))
    digests = {
        start(**jobs["vit"] | {"train": source})[1].examples.digest()
        for source in (pictures, folder, folder / "list.csv")
    }
    assert len(digests) == 1

    shutil.copytree(pictures / "red", tmp_path / "only/red")
    metrics = wherry_suites.finetune(
        **jobs["vit"], eval=tmp_path / "only", output=tmp_path / "out", max_steps=25, lr=3e-3
    )
    assert (metrics["accuracy"], metrics["rows"]) == (1, 6)
    predictor = wherry_suites.load(tmp_path / "out")
    assert [row["label"] for row in predictor.predict(pictures)] == ["blue"] * 6 + ["green"] * 6 + ["red"] * 6
    assert [
        row["label"]
        for source in (pictures / "red/0.jpg", [pictures / "blue/0.jpg"])
        for row in predictor.predict(source)
    ] == ["red", "blue"]
    shutil.copytree(pictures / "red", tmp_path / "only/pink")
    with pytest.raises(UserError, match=r"pink/0\.jpg.*the label 'pink' is not in the training data"):
        predictor.evaluate(tmp_path / "only")
    with pytest.raises(UserError, match="holds splits, not classes"):
        predictor.evaluate(shutil.copytree(pictures, tmp_path / "splits/train").parent)
    with pytest.raises(UserError, match="is in no class's folder"):
        predictor.evaluate(pictures / "red")
    with pytest.raises(UserError, match=r"row 1, column 'image': there is no image absent\.png"):
        predictor.predict(["absent.png"])


def test_augmentation_depends_on_seed_epoch_and_row_alone(jobs, pictures):
    same = [{"image": pictures / "red/0.jpg", "label": label} for label in "abab"]

    def pixels(rows, epoch, **options):
        task, trainer = start(**jobs["vit"] | {"train": same}, **options)
        return [image.tobytes() for image in task.batch(trainer.examples, np.array(rows), False, epoch)["pixels"]]

    assert pixels([0, 1, 2, 3], 0)[2:] == pixels([3, 2], 0)[::-1]
    assert len({*pixels([0, 1, 2, 3], 0), *pixels([0, 1], 1), *pixels([0, 1], 0, seed=1)}) == 8
    assert len({*pixels([0, 1], 0, augment=False), *pixels([0, 1], None)}) == 1


def test_a_step_that_is_not_finite_leaves_the_running_statistics_alone(jobs):
    task, trainer = start(**jobs["resnet"])
    before = {name: tensor.clone() for name, tensor in task.model.state_dict().items()}
    task.model.deviation.zero_()
    assert np.isnan(trainer.advance())
    assert_close(task.model.state_dict(), before, 0)
