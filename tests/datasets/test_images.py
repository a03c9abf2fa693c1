import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

from fedsiege.core.errors import InputError
from fedsiege.datasets.catalogue import CIFAR_FILES, IDX_FILES
from fedsiege.datasets.image_files import read_digits
from fedsiege.datasets.images import load_images
from fedsiege.datasets.load import fingerprint

RNG = np.random.default_rng(0)
X = RNG.integers(250, size=(30, 3, 6, 5), dtype=np.uint8)
Y = np.arange(30) % 3
PARTS = (X[:20], Y[:20], X[20:], Y[20:])


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def npz(*arrays, **named):
    out = io.BytesIO()
    np.savez(out, *arrays, **named)
    return out.getvalue()


def assert_standardised(data, train, test):
    mean, deviation = (f(train, axis=(0, 2, 3), keepdims=True) for f in (np.mean, np.std))
    np.testing.assert_allclose(data.train_x, (train - mean) / deviation, atol=1e-5)
    np.testing.assert_allclose(data.test_x, (test - mean) / deviation, atol=1e-5)
    np.testing.assert_array_equal(data.brightest, data.train_x.max(axis=(0, 2, 3)))
    assert (data.train_x.dtype, data.train_y.dtype) == ("float32", "int64")
    assert data.train_x.flags.c_contiguous and not data.train_x.flags.writeable


@pytest.fixture
def idx_folder(saved):
    grey = (X[:20, 0], Y[:20], X[20:, 0], Y[20:])
    paths = [saved(idx(part), f"set/{name}") for name, part in zip(IDX_FILES, grey, strict=True)]
    return paths[0].parent


@pytest.fixture
def cifar_folder(saved):
    records = RNG.integers(256, size=(12, 3073), dtype=np.uint8)
    records[:, 0] = np.arange(12) % 10
    for name, batch in zip(CIFAR_FILES, np.split(records, 6), strict=True):
        path = saved(batch.tobytes(), f"set/cifar-10-batches-bin/{name}")
    return path.parent, records


def test_idx_files_are_read_plain_or_gzipped(idx_folder):
    plain = idx_folder / IDX_FILES[0]
    (idx_folder / "train-images.idx3-ubyte.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    data = load_images(idx_folder)
    assert_standardised(data, X[:20, :1], X[20:, :1])
    assert (data.train_y.tolist(), data.classes) == (Y[:20].tolist(), 3)
    assert load_images(str(idx_folder)) is data


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(X[:20, 0])[:-1], "is truncated: 20 images take 600 bytes"),
        (idx(X[:20, 0]) + b"\0", "too long"),
        (idx(Y), "not an IDX file of images"),
        (b"<html>Not found</html>", "not an IDX file"),
        (b"", "not an IDX file"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "truncated"),
        (idx(X[:19, 0]), "19 train images but 20 labels"),
        (idx(X[:20, 0, :4]), r"training images are \(1, 4, 5\) but test images \(1, 6, 5\)"),
    ],
    ids=range(8),
)
def test_a_wrong_idx_file_is_named(idx_folder, content, message):
    (idx_folder / IDX_FILES[0]).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_images(idx_folder)


def test_a_folder_must_hold_exactly_one_set(idx_folder, saved):
    with pytest.raises(InputError, match="give its folder"):
        load_images(idx_folder / IDX_FILES[0])
    saved(b"", f"other/{IDX_FILES[0]}")
    with pytest.raises(InputError, match="several data sets"):
        load_images(idx_folder.parent)
    (idx_folder / IDX_FILES[3]).unlink()
    with pytest.raises(InputError, match="lacks t10k-labels"):
        load_images(idx_folder)


def test_a_copy_in_a_hidden_folder_is_no_second_set(idx_folder, saved):
    saved(b"", f".Trash/{IDX_FILES[0]}")
    assert load_images(idx_folder.parent).train_y.tolist() == Y[:20].tolist()


def test_a_short_cifar_is_called_a_subset(cifar_folder):
    folder, records = cifar_folder
    data, pixels = load_images(folder.parent), records[:, 1:].reshape(12, 3, 32, 32)
    assert (data.name, data.test_y.tolist()) == ("cifar10-subset", [0, 1])
    assert_standardised(data, pixels[:10], pixels[10:])


@pytest.mark.parametrize(
    ("content", "message"), [(bytes(3000), "truncated"), (b"\x0a" * 3073, "label 10")], ids=range(2)
)
def test_a_wrong_cifar_file_is_named(cifar_folder, content, message):
    (cifar_folder[0] / "data_batch_3.bin").write_bytes(content)
    with pytest.raises(InputError, match=f"data_batch_3.bin.*{message}"):
        load_images(cifar_folder[0])


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X y X_test y_test",
        "train_images train_labels val_images val_labels",
        "train_data train_labels eval_data eval_labels",
        "arr_0 arr_1 arr_2 arr_3",
    ],
)
def test_npz_keys_are_recognised(saved, keys):
    data = load_images(saved(npz(**dict(zip(keys.split(), PARTS, strict=True))), "own.npz"))
    assert_standardised(data, X[:20], X[20:])


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (X.transpose(0, 2, 3, 1), Y[:, None]),
        (X / 255, np.eye(3)[Y]),
        (X.astype(np.float32) - 99, Y * 10 - 5.0),
        (X.tolist(), np.array(["ant", "bee", "cat"], dtype=object)[Y]),
    ],
)
def test_layouts_of_arrays_agree(images, labels):
    data = load_images(((images[:20], labels[:20]), (images[20:], labels[20:])))
    assert_standardised(data, X[:20], X[20:])
    assert data.test_y.tolist() == Y[20:].tolist()


def test_flat_rows_become_squares_where_they_can():
    flat = X.reshape(30, -1)
    assert load_images((flat[:, :81], Y)).train_x.shape[1:] == (1, 9, 9)
    assert load_images((flat, Y)).train_x.shape[1:] == (1, 1, 90)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_flat_colour_rows_are_read_in_either_order(order):
    smooth = RNG.normal(size=(30, 3, 32, 32)).cumsum(2).cumsum(3)
    flat = smooth.transpose(order).reshape(30, -1)
    data = load_images((flat[:20], Y[:20], flat[20:], Y[20:]))
    assert_standardised(data, smooth[:20], smooth[20:])


def test_validation_comes_from_the_training_set_alone():
    numbered, labels = np.arange(50.0)[:, None], np.arange(50) % 2
    one, other = (
        load_images((numbered, labels, numbered * k, labels), "validation") for k in (1, 9)
    )
    assert np.array_equal(one.test_x, other.test_x) and np.bincount(one.test_y).tolist() == [5, 5]
    assert len(np.union1d(one.train_x, one.test_x)) == 50 and abs(one.train_x.mean()) < 1e-6
    sizes = load_images((numbered, labels), "validation")
    assert (len(sizes.train_y), len(sizes.test_y), sizes.split) == (32, 8, "validation")


def save_images(folder, images, labels):
    for place, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0).squeeze()).save(folder / f"{label}/{place:02}.PNG")
    return folder


@pytest.mark.parametrize("held", ["test", "Val"])
@pytest.mark.parametrize("images", [X, X[:, :1], X[:, :1] * np.uint16(200)])
def test_class_folders_equal_their_arrays(tmp_path, held, images):
    labels, order = np.array([1, 2, 10])[Y], np.argsort(np.array([0, 2, 1])[Y[:20]], kind="stable")
    save_images(tmp_path / "unpacked/train", images[:20], labels[:20])
    save_images(tmp_path / "unpacked" / held, images[20:21], labels[20:21])
    for stray in (".DS_Store", "._00.png", "notes.txt"):
        (tmp_path / "unpacked/train/1" / stray).touch()
    data = load_images(tmp_path)
    assert_standardised(data, images[order], images[20:21])
    assert (data.labels, data.train_y.tolist()) == ((1, 2, 10), Y[order].tolist())


def test_class_folders_need_no_parts_and_a_class_may_be_called_train(tmp_path):
    data = load_images(save_images(tmp_path, X, np.array(["car", "test", "train"])[Y]))
    assert (data.labels, data.split, len(data.test_y)) == (
        ("car", "test", "train"),
        "stratified",
        6,
    )


def test_a_folder_s_identity_covers_each_file_and_its_class(tmp_path):
    save_images(tmp_path, X[:6], [0, 0, 0, 1, 1, 1])
    digests = [fingerprint(tmp_path)]
    (tmp_path / "0/02.PNG").rename(tmp_path / "1/02.PNG")
    digests.append(fingerprint(tmp_path))
    before = load_images(tmp_path)
    save_images(tmp_path, X[9:10], [0])
    assert len({*digests, fingerprint(tmp_path)}) == 3
    assert not np.array_equal(load_images(tmp_path).train_x, before.train_x)


def test_a_wrong_image_file_is_named(tmp_path):
    save_images(save_images(tmp_path, X, Y), X[:1, :1, :4], [1])
    with pytest.raises(InputError, match=r"00.PNG is 5 x 4 pixels.* 5 x 6; give --image-size"):
        load_images(tmp_path)
    assert load_images(tmp_path, image_size=4).train_x.shape[1:] == (3, 4, 4)
    for content in (b"<html>", (tmp_path / "0/00.PNG").read_bytes()[:60]):
        (tmp_path / "2/cut.png").write_bytes(content)
        with pytest.raises(InputError, match=r"cut\.png"):
            load_images(tmp_path, image_size=4)


def test_an_npz_that_expands_too_far_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("fedsiege.datasets.files._SMALL_BYTES", 10**5)
    monkeypatch.setattr("fedsiege.datasets.image_files.name_arrays", None)
    np.savez_compressed(tmp_path / "zeros.npz", x=np.zeros((30, 100, 100)), y=Y)
    with pytest.raises(InputError, match="200 times its size"):
        load_images(tmp_path / "zeros.npz")
    with zipfile.ZipFile(tmp_path / "other.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", bytes(100))
    with pytest.raises(InputError, match="not compressed as NumPy"):
        load_images(tmp_path / "other.npz")


def test_without_a_test_part_a_fifth_of_each_class_is_held_out():
    data = load_images((np.arange(30.0)[:, None], Y))
    assert np.bincount(data.test_y).tolist() == [2, 2, 2]
    order = np.argsort(np.append(data.train_x, data.test_x))
    assert np.append(data.train_y, data.test_y)[order].tolist() == Y.tolist()


def test_our_own_split_may_hold_out_a_class_of_one():
    data = load_images((X[:10], [0, 0, 0, 0, 1, 2, 2, 2, 2, 2]))
    assert (data.classes, 1 in data.train_y) == (3, False)


def test_a_constant_channel_becomes_zero():
    images = X / 255
    images[:, 1] = 0.1
    assert np.abs(load_images((images, Y)).train_x[:, 1]).max() < 1e-9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(x=X, y=Y)[:-30], "not a whole .npz"),
        (npz(x=X, y=Y.astype(object)), "pickled"),
        (npz(pictures=X, y=Y), "no train_x among 'pictures', 'y'"),
        (npz(x=X, y=Y, x_test=X), "no test_y"),
        (npz(x=X, images=X, y=Y), "could both be"),
        (npz(x=X * np.nan, y=Y), "NaN"),
        (npz(x=X, y=Y / 2), "whole numbers"),
        (npz(x=X, y=np.ones((30, 3))), "one class per image"),
        (npz(x=X, y=Y * 0), "all of one class"),
        (npz(x=X[:0], y=Y[:0]), "must be numbers"),
        (npz(x=X[:3], y=Y[:3]), "too few images"),
        (npz(x=X, y=Y, x_test=X, y_test=Y + 2), "no training image has the test label 3, 4;"),
    ],
    ids=range(12),
)
def test_a_wrong_npz_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        load_images(saved(content, "own.npz"))


def test_pickled_cifar_and_interactions_are_refused(saved):
    with pytest.raises(InputError, match="use the binary version"):
        load_images(saved(b"", "python/data_batch_1").parent)
    with pytest.raises(InputError, match="neither IDX files"):
        load_images(saved(b"", "photos/cat.png").parent)
    with pytest.raises(InputError, match="holds interactions"):
        load_images("ml-100k")


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    np.testing.assert_array_equal(read_digits()["train_x"], load_digits().images)
    ours, theirs = load_images("digits"), load_images(load_digits())
    np.testing.assert_array_equal(ours.train_y, theirs.train_y)
    assert (ours.train_x.shape, len(ours.test_x), ours.classes) == ((1438, 1, 8, 8), 359, 10)


def test_mnist_by_name_from_files_put_in_the_cache(shared, cache):
    cache.mkdir()
    (cache / "mnist").symlink_to(shared / "data/mnist")
    data = load_images("mnist")
    assert (data.train_x.shape, len(data.test_x)) == ((60_000, 1, 28, 28), 10_000)
    assert data.train_y[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.brightest == pytest.approx((1 - 0.1307) / 0.3081, abs=1e-3)
