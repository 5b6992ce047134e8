name: dask
address: null  # the scheduler, as tcp://HOST:PORT
