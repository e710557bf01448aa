/*
 * sqlstates.h
 *	  The SQLSTATEs that are ours.
 */
#ifndef IDEM_SQLSTATES_H
#define IDEM_SQLSTATES_H

#define ERRCODE_NOT_OWNER MAKE_SQLSTATE('I', 'D', '0', '0', '1')
#define ERRCODE_SPENT_TOKEN MAKE_SQLSTATE('I', 'D', '0', '0', '2')
#define ERRCODE_KEY_UNFINISHED MAKE_SQLSTATE('I', 'D', '0', '0', '3')
#define ERRCODE_KEY_MISMATCH MAKE_SQLSTATE('I', 'D', '0', '0', '4')
#define ERRCODE_ALREADY_RECORDED MAKE_SQLSTATE('I', 'D', '0', '0', '5')

#endif /* IDEM_SQLSTATES_H */
