import json

import pytest
from click.testing import CliRunner
from PIL import Image

from fedsiege.cli.data import command
from fedsiege.core.errors import InputError


def run(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_named_sets_are_listed_with_the_cache(cache):
    facts = json.loads(run("--json"))
    assert facts["cache"] == str(cache)
    assert {e["name"] for e in facts["datasets"] if e["cached"]} == {"synthetic", "digits"}
    assert "fashion-mnist" in run() and not cache.exists()


def test_a_table_is_described_with_what_was_left_out(saved):
    path = saved("Who,item,stars\nu,a,5\nu,a,4\nu,b,4\nu,c,1\nv,a,5\n")
    options = (path, "--user-column", "who", "--min-rating", 2)
    facts = json.loads(run(*options, "--json"))
    assert facts["columns"] == {"user": "Who", "item": "item", "rating": "stars"}
    assert facts["left_out"] == {"rows rated below 2": 1, "repeats of a pair, merged": 1}
    assert [facts[key] for key in ("rows", "train", "test", "users_without_test")] == [5, 2, 1, 1]
    assert "rows rated below 2: 1" in run(*options)


def test_images_are_described():
    facts = json.loads(run("digits", "--json"))
    assert (facts["kind"], facts["train"], facts["classes"]) == ("images", 1438, 10)
    assert "height: 8" in run("digits")
    tuning = json.loads(run("digits", "--holdout", "validation", "--json"))
    assert (tuning["split"], tuning["train"] + tuning["test"]) == ("validation", 1438)


def test_images_of_several_sizes_are_described_at_the_size_given(saved, tmp_path):
    for number in range(10):
        path = saved(b"", f"photos/{'ab'[number % 2]}/{number}.png")
        Image.new("RGB", (8 + number, 9), (number, 0, 0)).save(path)
    folder = tmp_path / "photos"
    facts = json.loads(run(folder, "--image-size", 6, "--json"))
    assert facts["shape"] == {"channels": 3, "height": 6, "width": 6}
    for arguments, cause in {
        (folder,): "give --image-size",
        (folder, "--image-size", 0): "'image-size' cannot be '0'",
        ("digits", "--image-size", 6): "is for a folder of images",
        ("synthetic", "--image-size", 6): "holds interactions",
    }.items():
        with pytest.raises(InputError, match=cause):
            run(*arguments)
