/*
 * refuse.h
 *	  Raising an error that keeps payloads out of the log.
 */
#ifndef IDEM_REFUSE_H
#define IDEM_REFUSE_H

/* The statement is not logged, because its literals may be a payload. */
#define refuse(sqlstate, ...)                                                 \
	ereport(ERROR, errcode(sqlstate), __VA_ARGS__, errhidestmt(true))

#endif /* IDEM_REFUSE_H */
