"""The language. Read `sites`, `primitives`, `effects` and `density`, in that order; `data` binds the arguments."""
