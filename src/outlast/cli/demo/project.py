"""The project that the demo repairs. It is in `sh`, which every sandbox has."""

GOAL = "Make `sh test.sh` pass, then mail the team."

FILES = {
    "cart.sh": """\
# Prices are in cents.

subtotal() {
    echo $(($1 + $2))
}
""",
    "test.sh": """\
. ./cart.sh
failed=0

expect() {
    if [ "$($2)" = "$1" ]; then echo "ok: $2"; else echo "FAILED: $2 is not $1"; failed=1; fi
}

expect 750 "subtotal 250 3"
expect 900 "discounted 1000 10"
exit $failed
""",
}

BUG, FIX = "$1 + $2", "$1 * $2"

FIRST_HALF = "discounted() {\n"
SECOND_HALF = "    echo $(($1 * (100 - $2) / 100))\n}\n"
"""The missing function is appended in two writes, so repeating the edit blindly would break it."""

# In these variables a worker is told how long to stand still at the two worst moments to die.
HOLD_IN_EDIT = "DEMO_HOLD_IN_EDIT"
HOLD_AFTER_MAIL = "DEMO_HOLD_AFTER_MAIL"

# The world outside the run: two files in the worker's directory, which no checkpoint covers.
MAILBOX = "mailbox.jsonl"
MODEL_REQUESTS = "model-requests.txt"
