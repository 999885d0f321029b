state: finished
error: null
