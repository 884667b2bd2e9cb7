"""The names that compiled tests and the guest agree on."""

TESTS_FILENAME = "<tests>"
"""The file name of the tests' code objects."""
RECORD_OPERAND_HOOK_NAME = "__record_operand__"
TRACK_TEST_HOOK_NAME = "__track_test__"
ALIAS_PREFIX = "<protected>"
"""It makes a global name that is not an identifier, so no assignment in an answer binds it."""
