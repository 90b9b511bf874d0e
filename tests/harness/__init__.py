import pytest

pytest.register_assert_rewrite("harness.python", "harness.refusal", "harness.sandbox")
