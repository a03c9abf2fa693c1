"""The data sets known by name: where they are published, and how to recognise their files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    """One published file, and the plain files that it is or holds."""

    url: str
    checksum: str
    """Of the file as published, as `kind:value`."""
    files: dict[str, str | None]
    """Each plain file's name and checksum. With None, its reader is the only check."""
    inside: str = ""
    """The folder of an archive that holds them."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Entry:
    """A named data set. One with no downloads is built in."""

    kind: str
    about: str
    downloads: tuple[Download, ...] = ()
    elsewhere: str = ""
    """A named set from another host that has the same interactions."""


_GROUPLENS = "https://files.grouplens.org/datasets/"
_SPATTACK = (
    "https://raw.githubusercontent.com/zhongjian-zhang/Spattack/"
    "36427a73d8024f30fc08a69a5548150ff379e27e/Data/"
)
_MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_FASHION = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
# ML-1M's plain files are known by their size alone: one word per rating.
_ML_1M_WORDS = "words:1000209"

IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
CIFAR_FILES = (*(f"data_batch_{batch}.bin" for batch in range(1, 6)), "test_batch.bin")
SPLIT_FILES = ("train.txt", "test.txt")


def _split_file(path: str, checksum: str, by_hand: str | None = None) -> Download:
    return Download(_SPATTACK + path, checksum, {path.partition("/")[2]: by_hand or checksum})


def _idx_files(site: str, *packed_and_plain: tuple[str, str]) -> tuple[Download, ...]:
    return tuple(
        Download(f"{site}{name}.gz", f"md5:{packed}", {name: f"md5:{plain}"})
        for name, (packed, plain) in zip(IDX_FILES, packed_and_plain, strict=True)
    )


CATALOGUE = {
    "synthetic": Entry("interactions", "Generated tastes with a power-law tail, at any size"),
    "ml-100k": Entry(
        "interactions",
        "MovieLens 100K",
        (
            Download(
                _GROUPLENS + "movielens/ml-100k.zip",
                "md5:0e33842e24a9c977be4e0107933c0723",
                {"u.data": "md5:6e47046882bad158b0efbb84cd5cb987"},
                inside="ml-100k/",
            ),
        ),
        elsewhere="ml-100k-split",
    ),
    "ml-1m": Entry(
        "interactions",
        "MovieLens 1M",
        (
            Download(
                _GROUPLENS + "movielens/ml-1m.zip",
                "md5:c4d9eecfca2ab87c1945afe126590906",
                {"ratings.dat": _ML_1M_WORDS},
                inside="ml-1m/",
            ),
        ),
        elsewhere="ml-1m-split",
    ),
    "lastfm": Entry(
        "interactions",
        "Last.fm artists from HetRec 2011, with a very long tail",
        (
            Download(
                _GROUPLENS + "hetrec2011/hetrec2011-lastfm-2k.zip",
                "sha256:6738f48195667ff03caaab4d32ca9a3133d8cc026b7c3cdaf6ce1010e913c59c",
                {"user_artists.dat": "md5:5b78159a82777fcc0d01ac01dd2cd253"},
            ),
        ),
    ),
    "ml-100k-split": Entry(
        "interactions",
        "MovieLens 100K as split by FedRecAttack and Spattack",
        (
            _split_file("ml-100k/train.txt", "md5:b05f8a60a404cb6027c877b8b5f8d679"),
            _split_file("ml-100k/test.txt", "md5:bd837ab839733b2c4b260beebab264b7"),
        ),
    ),
    "ml-1m-split": Entry(
        "interactions",
        "MovieLens 1M as split by FedRecAttack and Spattack",
        (
            _split_file(
                "ml-1m/train.txt", "git:50a50eb07b7abf8addfdc8df092619ebccfaed70", _ML_1M_WORDS
            ),
            _split_file("ml-1m/test.txt", "md5:f664b9a54c75aaf450877a6fe5af81c8"),
        ),
    ),
    "steam": Entry(
        "interactions",
        "Steam-200K as split by FedRecAttack and Spattack",
        (
            _split_file("steam/train.txt", "md5:e3ece4498a82aa699910d281c5519778"),
            _split_file("steam/test.txt", "md5:032569ffe16b8ed888b813e6e59bc714"),
        ),
    ),
    "digits": Entry("images", "scikit-learn's 8 x 8 handwritten digits"),
    "mnist": Entry(
        "images",
        "MNIST handwritten digits",
        _idx_files(
            _MNIST,
            ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "6bbc9ace898e44ae57da46a324031adb"),
            ("d53e105ee54ea40749a09fcbcd1e9432", "a25bea736e30d166cdddb491f175f624"),
            ("9fb629c4189551a2d022fa330f9573f3", "2646ac647ad5339dbf082846283269ea"),
            ("ec29112dd5afa0611ce80d1b7f02629c", "27ae3e4e09519cfbb04c329615203637"),
        ),
    ),
    "fashion-mnist": Entry(
        "images",
        "Zalando's Fashion-MNIST",
        _idx_files(
            _FASHION,
            ("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "f4a8712d7a061bf5bd6d2ca38dc4d50a"),
            ("25c81989df183df01b3e8a0aad5dffbe", "9018921c3c673c538a1fc5bad174d6f9"),
            ("bef4ecab320f06d8554ea6380940ec79", "8181f5470baa50b63fa0f6fddb340f0a"),
            ("bb300cfdad3c16e7a12a480ee83cd310", "15d484375f8d13e6eb1aabb0c3f46965"),
        ),
    ),
    "cifar10": Entry(
        "images",
        "CIFAR-10, binary version",
        (
            Download(
                "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
                "md5:c32a1d4ab5d03f1284b67883e8d87530",
                dict.fromkeys(CIFAR_FILES),
                inside="cifar-10-batches-bin/",
            ),
        ),
    ),
}
