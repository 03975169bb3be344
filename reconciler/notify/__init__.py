"""From a notice to people: an owner's outbox, its queue for each target, the target's dispatcher, and a notifier."""
