import pytest

from fedsiege.core.errors import InputError
from fedsiege.testing import check_attack, check_defense


def test_one_check_to_skip_needs_no_list():
    with pytest.raises(AssertionError, match="finite"):
        check_attack("non-finite")
    check_attack("non-finite", skip="finite")
    with pytest.raises(InputError, match="'outlier'; did you mean 'outliers'"):
        check_defense("mean", skip="outlier")
