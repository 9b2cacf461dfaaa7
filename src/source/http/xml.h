/*
 * xml.h
 *	  Parses a reply with libxml2, and reads the tree.  Text comes in the database's encoding.
 */
#ifndef REPL_HTTP_XML_H
#define REPL_HTTP_XML_H

#include <libxml/tree.h>

#include "transport/transfer.h"

#define ATOM_NAMESPACE "http://www.w3.org/2005/Atom"

/* Loops over the elements right below "parent", which may be NULL. */
#define foreach_element(child, parent)                                                             \
	for (xmlNode *child = xmlFirstElementChild(parent); child != NULL;                             \
		 child = xmlNextElementSibling(child))

/* The root element, which lives as long as the current memory context. */
extern xmlNode *repl_xml_parse(const Reply *reply);

/*
 * Names are local ones, in any namespace.  A node may be NULL; what is not there is NULL too.
 */
extern bool repl_xml_is(const xmlNode *node, const char *name);
extern xmlNode *repl_xml_child(xmlNode *parent, const char *name);
extern char *repl_xml_attribute(const xmlNode *node, const char *name);
extern char *repl_xml_name(const xmlNode *node);
/* Empty for none. */
extern const char *repl_xml_namespace(const xmlNode *node);

/* The text in and below the node. */
extern char *repl_xml_text(const xmlNode *node);
/* What is between the node's tags, as XML. */
extern char *repl_xml_markup(const xmlNode *node);
/* A link that stands in the node, made absolute by xml:base and the reply's address. */
extern char *repl_xml_link(const xmlNode *node, const char *link);
/* The target of the first Atom link below "parent" that has that relation. */
extern char *repl_xml_related(xmlNode *parent, const char *relation);

#endif /* REPL_HTTP_XML_H */
