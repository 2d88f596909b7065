"""The console's words for what the ledger stores."""

from datetime import date

STATES = {
    "open": ("Open", "It waits for the next erasure."),
    "held": ("On hold", "Its data is kept, and is left out of training."),
    "refused": ("Refused", "Nothing was erased."),
    "unmatched": ("No data found", "No stored record had this identifier."),
    "data_erased": (
        "Data deleted",
        "The records are gone. It closes when a model that has forgotten them is approved.",
    ),
    "closed": ("Closed", "The records are gone, and so is every stored model that had seen them."),
    "unavailable": ("Unavailable", "Its workspace is not being served, or has lost the request."),
    "pending": ("Pending", "It waits for the next erasure."),
    "in_progress": ("In progress", "Some of its requests are still being served."),
    "completed": ("Completed", "Every request has a signed receipt or statement."),
}
EVENTS = {
    "filed": "Filed",
    "imported": "Found in an imported file",
    "referenced": "Asked for again under another reference",
    "brought_forward": "Asked for again, with an earlier due date",
    "near_miss": "A similar identifier is stored",
    "near_spellings": "Similar identifiers were counted",
    "another_person": "The similar identifiers were recorded as another person's",
    "held": "Put on hold",
    "released": "Released from the hold",
    "extended": "Due date extended",
    "refused": "Refused",
    "unmatched": "Searched for, and no data was found",
    "resolved": "Records found",
    "unlearned": "A new model was made without the records",
    "copies_found": "Identical files were found in other records",
    "site_statements": "The sites signed for what they deleted",
    "data_erased": "Stored records deleted",
    "rejected": "A reviewer rejected the new model",
    "gate_failed": "The new model failed its checks",
    "run_failed": "An erasure stopped with an error",
    "erased_again": "Records that had come back were deleted again",
    "closed": "Closed, with a signed receipt",
    "announced": "Sent to the webhook",
}
NOTICES = {
    "filed": "The ticket is filed.",
    "repeated": "This ticket was filed before, so nothing has changed.",
    "hold": "It is on hold.",
    "release": "The hold has ended.",
    "extend": "The due date is extended. Tell the person before the first one has passed.",
    "refuse": "It is refused. Tell the person why.",
    "promote": "Approved. This version is now the champion.",
    "reject": "Rejected. Its weights are deleted.",
    "erase": "The erasure has started.",
    "verify": "The check has started.",
}


def time_left(due: str) -> tuple[str, str]:
    """In words, and how urgent that is."""
    days = (date.fromisoformat(due) - date.today()).days
    words = f"{abs(days):,} day{'s' * (abs(days) != 1)} {'overdue' if days < 0 else 'left'}" if days else "due today"
    return words, "bad" if days < 0 else "warn" if days <= 7 else ""
