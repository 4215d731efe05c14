"""What the migrations make, so that `check` can say what a database lacks."""

from outlast.store.database import Row

_NAMES = {
    "table": """
        blobs declarations declared_sets declarers dropped_packs events fact_vectors facts images
        inbox journal labels offers packs places runs schedules settings spending starts
        thread_layers thread_notes thread_pieces threads uploads vector_spaces workers
    """,
    "index": """
        blobs_by_pack fact_vectors_by_space facts_by_namespace facts_by_word inbox_by_run
        inbox_by_signal_key journal_by_call journal_by_heir journal_by_signal_key
        journal_by_signal_name journal_by_snapshot journal_by_stop journal_by_turning_point
        labels_by_run offers_by_worker places_by_due_at places_by_run places_called places_held
        places_held_by_calls places_in_line places_of_children runs_by_attention runs_by_need
        runs_by_parent runs_by_priority runs_by_reason runs_by_task runs_by_wake_at runs_by_worker
        runs_failed starts_by_allowance starts_by_expiry thread_layers_by_id thread_layers_by_run
        thread_notes_by_id thread_notes_by_label vector_spaces_by_namespace
    """,
    "function": """
        announce_entries append_entries call_next_in_line charge fact_id free_places limits
        refuse refuse_old_worker uploaded wake_workers
    """,
    "trigger": """
        entries_added event_raised free_places place_left refuse_old_workers request_posted
        run_added run_released run_removed schedule_moved sets_changed waiter_called worker_added
    """,
}

EXPECTED = [(kind, name) for kind, names in _NAMES.items() for name in names.split()]


def differences(found: list[Row]) -> list[str]:
    """What the rows of the query `schema` lack."""
    return [
        f"Its {kind} {name} is missing." for kind, name in EXPECTED if (kind, name) not in found
    ]
