// One process and one database for all the tests of the calls.
import './install.js';
import './once.js';
import './transactions.js';
import './join.js';
import './external.js';
import './reconcile.js';
import './calls.js';
