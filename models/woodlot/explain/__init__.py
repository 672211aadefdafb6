"""Why a model answers as it does: for one row, for each column, and tree by tree."""
