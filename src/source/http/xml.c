/*
 * xml.c
 *	  libxml2, kept from fetching or multiplying anything.
 *
 * Declarations of entities are not even recorded.  The only entities are XML's own and HTML's named
 * characters, which feeds use without asking.  No error is raised while the parser runs.
 *
 * A node of the tree takes far more memory than its shortest markup, so nodes are limited too.
 */
#include "postgres.h"

#include <libxml/HTMLparser.h>
#include <libxml/SAX2.h>
#include <libxml/parser.h>
#include <libxml/uri.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "source/http/client.h"
#include "source/http/xml.h"
#include "support/support.h"

/* A reply may have one element or attribute for so many bytes of max_reply_size. */
#define BYTES_PER_NODE 32
/* The parser holds a tag or a DTD whole, and compares all attributes of a tag with each other. */
#define MOST_ATTRIBUTES 1000
#define SLOTS_PER_ATTRIBUTE 5
#define SLOTS_PER_NAMESPACE 2
#define LONGEST_DTD 65536

typedef struct Parse
{
	xmlParserCtxt *parser;
	int nodes_left;
	int dtd_bytes;
	const char *unread;
	int left;
	char problem[160]; /* the first; empty if there is none */
	xmlDoc *document;
	MemoryContextCallback cleanup;
} Parse;

/* The slots for attributes double whenever they are full. */
static bool
is_overgrown(Parse *parse)
{
	const xmlParserCtxt *parser = parse->parser;

	if (parse->dtd_bytes > LONGEST_DTD)
		snprintf(parse->problem, sizeof(parse->problem), "its DTD has more than %d bytes",
				 LONGEST_DTD);
	else if (parser->maxatts > 4 * SLOTS_PER_ATTRIBUTE * MOST_ATTRIBUTES ||
			 parser->nsNr > SLOTS_PER_NAMESPACE * MOST_ATTRIBUTES)
		snprintf(parse->problem, sizeof(parse->problem),
				 "an element has more than %d attributes or namespaces", MOST_ATTRIBUTES);
	return parse->problem[0] != '\0';
}

static int
feed_parser(void *arg, char *buffer, int room)
{
	Parse *parse = arg;
	int length = Min(room, parse->left);

	if (INTERRUPTS_CAN_BE_PROCESSED() && (QueryCancelPending || ProcDiePending))
		return -1;
	if (parse->parser->inSubset != 0)
		parse->dtd_bytes += length;
	if (is_overgrown(parse))
		return -1;
	memcpy(buffer, parse->unread, length);
	parse->unread += length;
	parse->left -= length;
	return length;
}

static void
note_error(void *arg, const xmlError *error)
{
	Parse *parse = arg;
	/* Feeds often use a prefix that they do not declare. */
	bool harmless = error->level == XML_ERR_WARNING || error->domain == XML_FROM_NAMESPACE ||
					error->domain == XML_FROM_VALID;

	if (!harmless && parse->problem[0] == '\0' && error->message != NULL)
		snprintf(parse->problem, sizeof(parse->problem), "%.*s, in line %d",
				 (int) strcspn(error->message, "\n"), error->message, error->line);
}

static xmlEntity *
define_character(xmlDoc *document, const xmlChar *name, unsigned int character)
{
	xmlEntity *defined = xmlGetDocEntity(document, name);
	char reference[16];

	if (defined != NULL)
		return defined;
	if (document->intSubset == NULL)
		xmlCreateIntSubset(document, NULL, NULL, NULL);
	snprintf(reference, sizeof(reference), "&#%u;", character);
	return xmlAddDocEntity(document, name, XML_INTERNAL_GENERAL_ENTITY, NULL, NULL,
						   BAD_CAST reference);
}

static xmlEntity *
find_entity(void *arg, const xmlChar *name)
{
	xmlParserCtxt *parser = arg;
	Parse *parse = parser->_private;
	const htmlEntityDesc *character = htmlEntityLookup(name);

	if (parser->inSubset != 0 || parser->myDoc == NULL)
		return NULL;
	if (character != NULL)
		return define_character(parser->myDoc, name, character->value);
	if (parse->problem[0] == '\0')
		snprintf(parse->problem, sizeof(parse->problem),
				 "entity \"%.40s\" is used, and entities are never expanded", name);
	return NULL;
}

/* A default would be copied into every element of that name. */
static void
refuse_default(void *arg, const xmlChar *element, const xmlChar *name, int type, int presence,
			   const xmlChar *value, xmlEnumeration *choices)
{
	xmlParserCtxt *parser = arg;
	Parse *parse = parser->_private;

	xmlFreeEnumeration(choices);
	if (value == NULL)
		return;
	snprintf(parse->problem, sizeof(parse->problem),
			 "attribute \"%.40s\" is given a default, and defaults are never applied", name);
	xmlStopParser(parser);
}

static void
start_element(void *arg, const xmlChar *name, const xmlChar *prefix, const xmlChar *uri,
			  int nnamespaces, const xmlChar **namespaces, int nattributes, int ndefaults,
			  const xmlChar **attributes)
{
	xmlParserCtxt *parser = arg;
	Parse *parse = parser->_private;

	parse->nodes_left -= 1 + nnamespaces + nattributes;
	if (parse->nodes_left < 0)
		xmlStopParser(parser);
	else
		xmlSAX2StartElementNs(parser, name, prefix, uri, nnamespaces, namespaces, nattributes,
							  ndefaults, attributes);
}

static void
run_parser(Parse *parse, const char *address, const char *encoding)
{
	xmlStructuredErrorFunc their_handler = xmlStructuredError;
	void *their_argument = xmlStructuredErrorContext;
	xmlParserCtxt *parser = xmlNewParserCtxt();

	if (parser == NULL)
		return;
	parse->parser = parser;
	parser->_private = parse;
	parser->sax->startElementNs = start_element;
	parser->sax->comment = NULL;
	parser->sax->processingInstruction = NULL;
	parser->sax->entityDecl = NULL;
	parser->sax->unparsedEntityDecl = NULL;
	parser->sax->externalSubset = NULL;
	parser->sax->resolveEntity = NULL;
	parser->sax->getEntity = find_entity;
	parser->sax->attributeDecl = refuse_default;
	xmlSetStructuredErrorFunc(parse, (xmlStructuredErrorFunc) note_error);
	parse->document =
		xmlCtxtReadIO(parser, feed_parser, NULL, parse, address, encoding,
					  XML_PARSE_NONET | XML_PARSE_NOENT | XML_PARSE_NOCDATA | XML_PARSE_COMPACT);
	xmlSetStructuredErrorFunc(their_argument, their_handler);
	xmlFreeParserCtxt(parser);
}

/* Web servers label files without looking, so a document's own word comes first. */
static bool
names_its_encoding(const char *text)
{
	if (text[0] != '<' || text[1] == '\0')
		return true;
	return strncmp(text, "<?xml", 5) == 0 &&
		   strstr(pnstrdup(text, strcspn(text, ">")), "encoding") != NULL;
}

static void
free_document(void *arg)
{
	xmlFreeDoc(((Parse *) arg)->document);
}

xmlNode *
repl_xml_parse(const Reply *reply)
{
	int blanks = (int) strspn(reply->body, " \t\r\n");
	Parse *parse = palloc0(sizeof(Parse));

	parse->nodes_left = reply->max_length / BYTES_PER_NODE;
	parse->unread = reply->body + blanks;
	parse->left = reply->length - blanks;
	parse->cleanup = (MemoryContextCallback){.func = free_document, .arg = parse};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &parse->cleanup);
	xmlInitParser();
	run_parser(parse, psprintf("%s%s", reply->url.origin, reply->url.path),
			   names_its_encoding(parse->unread) ? NULL : reply->charset);
	CHECK_FOR_INTERRUPTS();
	if (parse->nodes_left < 0)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("a reply has more than %d XML elements and attributes",
					   reply->max_length / BYTES_PER_NODE),
				errhint("Set the table's page_size, or raise the server's max_reply_size."));

	xmlNode *root = xmlDocGetRootElement(parse->document);

	for (char *at = parse->problem; *at != '\0'; at++)
		if (IS_HIGHBIT_SET(*at))
			*at = '?';
	if (root == NULL || parse->problem[0] != '\0')
		repl_http_malformed("It cannot be read as XML: %s.", parse->problem);
	return root;
}

/* Frees libxml2's text before the conversion can fail. */
static char *
take(xmlChar *utf8)
{
	char *copy = repl_text_copy(CurrentMemoryContext, (const char *) utf8);

	xmlFree(utf8);
	return copy == NULL ? NULL : pg_any_to_server(copy, (int) strlen(copy), PG_UTF8);
}

bool
repl_xml_is(const xmlNode *node, const char *name)
{
	return node != NULL && xmlStrEqual(node->name, BAD_CAST name);
}

xmlNode *
repl_xml_child(xmlNode *parent, const char *name)
{
	foreach_element (child, parent)
		if (repl_xml_is(child, name))
			return child;
	return NULL;
}

char *
repl_xml_attribute(const xmlNode *node, const char *name)
{
	return take(xmlGetProp(node, BAD_CAST name));
}

char *
repl_xml_name(const xmlNode *node)
{
	return take(xmlStrdup(node->name));
}

const char *
repl_xml_namespace(const xmlNode *node)
{
	return node->ns != NULL && node->ns->href != NULL ? (const char *) node->ns->href : "";
}

char *
repl_xml_text(const xmlNode *node)
{
	return take(xmlNodeGetContent(node));
}

char *
repl_xml_markup(const xmlNode *node)
{
	xmlBuffer *buffer = xmlBufferCreate();

	for (xmlNode *child = node->children; child != NULL; child = child->next)
		xmlNodeDump(buffer, node->doc, child, 0, 0);
	xmlChar *markup = xmlBufferDetach(buffer);

	xmlBufferFree(buffer);
	return take(markup);
}

char *
repl_xml_link(const xmlNode *node, const char *link)
{
	if (link == NULL)
		return NULL;
	char *base = take(xmlNodeGetBase(node->doc, node));
	char *absolute = NULL;

	if (!repl_url_has_scheme(link))
		absolute = take(xmlBuildURI(BAD_CAST repl_url_tidy(link), BAD_CAST base));
	return absolute != NULL ? absolute : pstrdup(link);
}

char *
repl_xml_related(xmlNode *parent, const char *relation)
{
	foreach_element (link, parent)
	{
		if (!repl_xml_is(link, "link") || xmlHasProp(link, BAD_CAST "href") == NULL)
			continue;
		char *given = repl_xml_attribute(link, "rel");

		if (strcmp(given != NULL ? given : "alternate", relation) == 0)
			return repl_xml_link(link, repl_xml_attribute(link, "href"));
	}
	return NULL;
}
