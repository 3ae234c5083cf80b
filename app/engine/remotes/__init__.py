"""Other computers that lend their memory through llama.cpp's RPC server."""
