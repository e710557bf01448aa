/*
 * dispatch.h
 *	  What the launcher shares with its workers, and with the view "health".
 */
#ifndef IDEM_DISPATCH_H
#define IDEM_DISPATCH_H

extern void dispatch_request_memory(void);
extern void dispatch_attach_memory(void);

extern void dispatch_report_refusal(void);
extern bool dispatch_lacks_launcher(void);

extern void dispatch_report_backlog(void);
extern bool dispatch_take_backlog(Oid database);

#endif /* IDEM_DISPATCH_H */
