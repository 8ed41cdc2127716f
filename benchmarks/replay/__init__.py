"""The buffers' speed and memory."""
