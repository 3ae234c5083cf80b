"""Downloads that resume: the transfer, the queue, and the record of what Elbowroom fetched."""
