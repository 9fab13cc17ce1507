"""Cases whose model runs in a loop, with state that is fed back."""
