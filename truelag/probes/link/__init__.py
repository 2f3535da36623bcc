"""The link probe and its reflector: STAMP over UDP. They need the standard library alone."""
