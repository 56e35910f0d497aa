"""Questions about the IR, whose answers the passes and the runtime act on."""
