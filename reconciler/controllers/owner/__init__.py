"""The one loop for whatever owns objects. `fleet` wakes it, `sync` applies, `drift` heals, and `status` reports."""
