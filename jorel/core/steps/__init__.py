"""Steps, one file a family. Every step has one shape: a batch of messages in, a batch out."""
