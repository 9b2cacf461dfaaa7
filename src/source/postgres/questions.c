/*
 * questions.c
 *	  Sends queries that do not depend on each other's answers in one round trip.
 *
 * They run in the order in which they were posed, and each sees what has committed by its start.
 * A question belongs to the source, so one that an error has left behind is harmless.
 */
#include "postgres.h"

#include "source/postgres/pg_source.h"
#include "support/support.h"

struct Question
{
	Answer *answer; /* NULL until it is sent */
	char sql[FLEXIBLE_ARRAY_MEMBER];
};

Question *
repl_pg_pose(PgSource *source, const char *sql)
{
	MemoryContext caller = MemoryContextSwitchTo(source->context);
	Size size = strlen(sql) + 1;
	Question *question = palloc0(offsetof(Question, sql) + size);

	memcpy(question->sql, sql, size);
	source->questions = lappend(source->questions, question);
	MemoryContextSwitchTo(caller);
	return question;
}

static char *
script_of(List *questions, const char *last)
{
	List *statements = NIL;

	foreach_item (Question, question, questions)
		statements = lappend(statements, question->sql);
	return repl_text_join(lappend(statements, (char *) last), "; ", false);
}

Answer *
repl_pg_ask(PgSource *source, const char *sql)
{
	List *questions = source->questions;

	source->questions = NIL;

	Connection *control = repl_pg_control(source);

	repl_pg_send(control, questions == NIL ? sql : script_of(questions, sql));
	foreach_item (Question, question, questions)
		question->answer = repl_pg_answer(control, repl_pg_expect(control, PGRES_TUPLES_OK));
	list_free(questions);
	return repl_pg_finish(control);
}

Answer *
repl_pg_hear(PgSource *source, Question *question)
{
	if (question->answer == NULL)
		repl_pg_ask(source, "");

	Answer *answer = question->answer;

	pfree(question);
	return answer;
}
