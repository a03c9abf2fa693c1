import json

from click.testing import CliRunner

from fedsiege.cli.list import command


def test_the_list_says_how_a_method_was_checked_and_what_it_needs():
    listed = json.loads(CliRunner().invoke(command, ["--json"]).stdout)
    entries = {entry["name"]: entry for kind in listed.values() for entry in kind}
    assert entries["lasa"]["checked"] == "run" and entries["deepsight"]["checked"] == "paper"
    text = CliRunner().invoke(command).stdout
    for name in "lasa", "deepsight", "cluster":
        assert f"Checked: {entries[name]['checked_in_words']}" in text
    assert "beside its authors' code" in entries["cluster"]["checked_in_words"]
    assert "items" in entries["tailguard"]["needs"][-1] and not entries["lasa"]["needs"]
    assert f"Needs: {'; '.join(entries['tailguard']['needs'])}" in text
