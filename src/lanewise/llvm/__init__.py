"""LLVM IR to code in this process: compiling, caching and linking."""
