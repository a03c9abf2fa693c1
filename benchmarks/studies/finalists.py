"""The stricter audit that the studies of our own defenses get."""


def with_known(auditor, finalists):
    """Validation can rank attacks wrongly, so those that the study names go to the test too."""
    labels = {each.label for each in finalists}
    return finalists + [c for c in auditor.candidates if c.in_full and c.label not in labels]
