"""Each subject has a store of its own in a release's fixture, and a module with these names:

APP          The program in apps/ that defines its tasks.
fill         Leaves runs in a new store.
move_on      Does what those runs wait for, while a later release's worker is up.
RESULTS      What each run then ends with. It may name runs that an older fixture lacks.
NOT_YET_RUN  The bodies that each run has yet to execute. No other may run.
verify       Optional: checks what else the store holds, unless it was made from the exports.
script       Optional: the model.
"""

from tests.releases.subjects import frameworks, statuses, timers, upsets

SUBJECTS = {"statuses": statuses, "timers": timers, "upsets": upsets, "frameworks": frameworks}
