"""The compiler that turns a recording into machine code for this CPU."""
