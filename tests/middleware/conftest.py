import pytest

pytest.register_assert_rewrite("tests.middleware.ucx")
