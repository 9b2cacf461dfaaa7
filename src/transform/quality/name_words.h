/*
 * name_words.h
 *	  The words that parse_name() knows; see words.h for the form of a list.
 */
#ifndef REPL_NAME_WORDS_H
#define REPL_NAME_WORDS_H

#define TITLES                                                                                        \
	" mr mrs ms miss mx mister madam dr doctor prof professor sir dame rev revd reverend fr rabbi "   \
	"capt lt sgt cmdr adm gov assoc asst herr herrn frau hr rer jur habil ddr dr-ing dipl-ing "       \
	"dipl-kfm dipl ing univ-prof mme mlle monsieur madame mademoiselle docteur maître pr sr sra "    \
	"srta señor señora señorita doña dña dra lic arq profa senhor senhora sigra signor signora " \
	"dott dottssa dottor profssa avv geom dhr mevr mw drs ir mgr inż pani bc mudr judr shri smt "    \
	"sayın г-н г-жа господин госпожа д-р проф ông bà السيد السيدة الدكتور "
/* These are also names, unless they have a full stop. */
#define STOPPED_TITLES " phil nat med dent vet mag sen rep hon col maj eng sig arch rag hab doc د "
/* As on a ticket: DOE JOHN MR. */
#define TRAILING_TITLES " mr mrs miss mstr dr "
/* These are also names, so they count only before at least two more words. */
#define WEAK_TITLES                                                                                \
	" lord lady judge justice father sister pastor captain major general gen sheikh imam pan "
#define TITLE_LINKS " and & und et y e en "

#define SUFFIXES                                                                                   \
	" jr jnr sr snr ii iii iv 2nd 3rd 4th phd dphil esq esquire dds dvm mba cpa obe mbe cbe kbe "  \
	"qc llm llb bsc msc frcs facs cfa pmp 様 さん 殿 先生 女士 님 씨 "
/* These are also names or initials, so they need a whole name before them, and a sign. */
#define WEAK_SUFFIXES " md do ma ba ms jd rn pe mp kc v vi ret "
/* And these need the whole name alone. */
#define KIN_SUFFIXES " junior júnior senior filho neto sobrinho "
/* Written without a space. */
#define HONORIFICS " 様 さん 殿 先生 女士 小姐 님 씨 "

#define PARTICLES                                                                                  \
	" van von vom zu zur der den de del della dello degli dei di da das do dos du des la le las "  \
	"los ten ter 't het op af av bin binti bint ibn mac mc st o' ó ní nic abu s/o d/o a/l a/p بن عبد "
/* With a capital, these are more often given names. */
#define SMALL_PARTICLES " al el ben bat lo in "
#define FAMILY_LINKS " y i e "
/* As in María del Carmen. */
#define DEVOTIONS                                                                                  \
	" carmen pilar mar rosario ángeles angeles dolores jesús jesus luz mercedes fátima fatima " \
	"lourdes carmo graça conceição dios "

#define PATRONYMIC_ENDINGS                                                                         \
	" ович евич ьич овна евна ична івна ївна ovich evich ovych ovna evna ivna "
#define VIETNAMESE_FAMILIES                                                                        \
	" nguyen nguyễn trần lê phạm huỳnh hoàng vũ võ đặng bùi đỗ hồ ngô dương lý đinh "
#define VIETNAMESE_MIDDLES " thị văn thi "

/* Family names of two characters, in names that may have three. */
#define LONG_FAMILIES                                                                                                                \
	" 欧阳 歐陽 司马 司馬 诸葛 諸葛 上官 司徒 皇甫 夏侯 남궁 황보 제갈 선우 독고 사공 "              \
	"佐藤 鈴木 高橋 田中 伊藤 渡辺 山本 中村 小林 加藤 吉田 山田 山口 松本 井上 木村 斎藤 清水 " \
	"山崎 池田 橋本 阿部 石川 山下 中島 石井 小川 前田 岡田 藤田 後藤 近藤 村上 遠藤 青木 坂本 "
#define LONGER_FAMILIES " 佐々木 長谷川 五十嵐 久保田 大久保 "

#endif /* REPL_NAME_WORDS_H */
