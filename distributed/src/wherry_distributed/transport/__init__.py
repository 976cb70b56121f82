"""How bytes get from rank to rank. Importing one of these modules needs MPI, so only a group of several ranks does."""
