"""One module for each driver or ORM.  They lend connections, and decide nothing."""
