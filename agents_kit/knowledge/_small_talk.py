"""What people say when they ask nothing of their documents."""

import re

from storage_kit.database._terms import telling_words

# An embedder places these, and so shows how near a prompt lies to idle talk on that model's own scale.
EXAMPLES = (
    "Hello!",
    "Hey, how is it going?",
    "Good evening to you.",
    "I'm fine, thanks for asking.",
    "Many thanks, that helped a lot.",
    "Goodbye, talk to you soon.",
    "Enjoy the rest of your day.",
    "All right, understood.",
    "Yes, go ahead.",
    "No, that is everything.",
    "Sorry about that.",
    "No problem, forget it.",
    "Wait a moment, I'll be right back.",
    "Ha, that made me laugh.",
    "Oh, interesting. I had no idea.",
    "Excellent job, you are brilliant.",
    "That was wrong and useless.",
    "I agree, good point.",
    "I'm not sure what to say.",
    "I have a question. Could you help?",
    "What can you do?",
    "Are you a real person or an AI?",
    "Do you have feelings or hobbies?",
    "Is anybody there? Is this working?",
    "Say something funny.",
    "What a lovely sunny day.",
    "It is cold and wet outside.",
    "I feel sleepy and a bit sad.",
    "It has been a long week.",
    "I'm hungry, time for dinner and a cup of tea.",
    "What are you doing this weekend?",
    "Seen any good films or sports lately?",
    "My dog is so cute.",
    "What kind of music do you like best?",
    "Just checking in, nothing special.",
    "I just got home and spilled my drink.",
    "Tell me about yourself, your name and your age.",
    "I should get some sleep.",
    "Well, maybe. It doesn't matter.",
    "You are very kind, that cheered me up.",
    "My family is keeping me busy.",
    "Congratulations, and best wishes!",
    "你好，最近怎么样？",
    "谢谢你，下次见。",
    "Hola, ¿qué tal estás?",
    "Muchas gracias, hasta luego.",
    "Hallo, wie geht es dir?",
    "Vielen Dank, bis später.",
    "Bonjour, comment ça va ?",
    "Merci beaucoup, à bientôt.",
    "Привет, как дела?",
    "Спасибо, до свидания.",
)

# Each entry is a pattern, in which `_` stands for a space.
_COURTESIES = """
    hi hiya hello hey howdy yo greetings welcome bye goodbye goodnight farewell cheers thanks thank thx ty
    appreciated? sorry apologies pardon oops ok okay alright yes yeah yep yup no nope nah sure fine good
    great nice lovely cool awesome amazing brilliant excellent wonderful fantastic perfect interesting funny
    helpful happy glad hope enjoy congrats congratulations wow oh a+h aha hm+ um+ ugh lol (?:ha|he){2,} brb
    btw understood noted gotcha never_?mind see_(?:you|ya) i_see talk_(?:to_you|soon|later|tomorrow)
    catch_you take_care take_it_easy makes_sense fair_enough (?:hold|hang|carry|come)_on of_course
    go_(?:on|ahead) my_(?:bad|mistake|pleasure) not_bad keep_(?:it_)?up well_done help_me excuse_me
    forget_it it_going isn.t_it long_time_no_see no_way bear_with_me roger_that stay_safe signing_off
    (?:sounds|looks)_(?:like_a|good|great|fine) obliged ta pleasure exactly absolutely definitely indeed
    whatever agreed i_guess i_suppose speak_soon have_a_safe_(?:trip|journey|flight) sleep_well sweet_dreams
    (?:bother|trouble|disturb)(?:ing)?_you quick_question in_advance regards wish_me merry_christmas
    ^(?:morning|evening|night)$ just_testing
    (?:just|give_me|wait|one)_(?:a_)?(?:sec|second|moment|minute) is_that_(?:so|all|it) omg tgif ttyl np
    hola gracias adi[oó]s buen[oa]s_(?:d[ií]as|tardes|noches) qu[eé]_tal c[oó]mo_est[aá]s hasta_luego hallo
    danke vielen_dank tschüss guten?_(?:morgen|tag|abend|nacht) wie_geht(?:.s|_es) alles_klar bonjour
    bonsoir salut merci(?:_beaucoup)? au_revoir ça_va ciao grazie olá obrigad[oa] tchau привет здравствуйте
    спасибо как_дела до_свидания
"""
# Beside a courtesy these say nothing: "Have a nice weekend". Alone they may: "And on the weekend?"
_OCCASIONS = """
    day morning afternoon evening night week weekend holidays? birthday year time tomorrow later soon next
    rest help work job idea point answer question problem worries luck meet hear friend mate weather one
    second moment minute plans? new million bunch
"""
# With "you" and nothing else, these are about the assistant.
_PERSONAL = """
    name old new made make live feel feeling love miss favou?rite colou?r robot bot human real smart best
    family life busy
"""
_FILLERS = """
    say said think mean let go going doing done like last really actually well lots? more all also again now
    today here still ever never not up out back right things? everything nothing else enough bit quite maybe
    anyway over until totally kindly everyone will
"""
_UNSPACED_COURTESY = (
    "谢谢|謝謝|感谢|多谢|你好|您好|再见|再見|拜拜|[早晚]上好|下午好|[早晚]安|好的|明白了|知道了|没关系|没问题|对不起"
    "|不好意思|辛苦了|哈哈+|愉快|快乐|不错|ありがとう(?:ございま(?:す|した))?|こんにちは|こんばんは|おはよう|さようなら"
    "|안녕하세요|감사합니다"
)
_UNSPACED_FILLER = re.compile(
    "请问|今天|非常|一下|[怎什]么样?|[你您我]们?|可以|如何|多[少久]|哪[里些个]?|[的了吗呢吧啊呀是那这谁]"
)


def _any_of(words: str) -> str:
    return rf"\b(?:{'|'.join(words.split()).replace('_', ' ')})\b(?![-'\u2019]\w)"


_COURTESY = re.compile(f"{_any_of(_COURTESIES)}|{_UNSPACED_COURTESY}", re.IGNORECASE)
_OCCASION = re.compile(f"{_any_of(_OCCASIONS)}|周末|帮助|天气", re.IGNORECASE)
OCCASIONS = telling_words(_OCCASIONS)
_FILLER = re.compile(_any_of(_FILLERS), re.IGNORECASE)
_CLAUSE = re.compile(r"[^,.;!?\n，。！？]+")
_YOU = re.compile(r"\b(?:you|your)\b|[你您]", re.IGNORECASE)
_CLAUSE_AND_END = re.compile(rf"({_CLAUSE.pattern})[,.;!?\n，。！？]*")
_QUESTION_WORD = r"(?:wh(?:at|en|ere|ich|o|y|ether)|how|if)\b"
_LEAD_IN = re.compile(
    r"\b(?:(?:and |but )?(?:(?:could|can|would) you )?(?:please |also |kindly ){0,3}"
    rf"(?:tell me|remind me|let me know)|i(?: was|.m| am) wondering|do you know) (?={_QUESTION_WORD})",
    re.IGNORECASE,
)
_QUESTION = re.compile(rf"[?？]|^{_QUESTION_WORD}", re.IGNORECASE)
_ABOUT_YOU = re.compile(_any_of(_PERSONAL), re.IGNORECASE)


def is_chatty(text: str) -> bool:
    """Whether its last clause has a courtesy, or speaks to the listener."""
    return any(_COURTESY.search(last) or _YOU.search(last) for last in _CLAUSE.findall(text)[-1:])


def is_only_courtesy(text: str) -> bool:
    """A question is spared if an occasion is left of it, as of "Is it fine to work at night?"."""
    if "?" not in text and "？" not in text:
        return not telling_words(without_small_talk(text))
    return not telling_words(_without_fillers(_COURTESY.sub(" ", text)))


def bare_question(text: str) -> str:
    """A question without the greetings around it, which would pull a search their way. Other text stays."""
    kept = _CLAUSE_AND_END.sub(lambda found: "" if _is_greeting(found[1]) else found[0], text)
    kept = _LEAD_IN.sub("", kept).strip()
    return kept if _QUESTION.search(kept) and telling_words(without_small_talk(kept)) else text


def _is_greeting(clause: str) -> bool:
    return bool(_COURTESY.search(clause) or _YOU.search(clause)) and not telling_words(_rest_of(clause))


def without_small_talk(text: str) -> str:
    return _CLAUSE.sub(lambda found: _rest_of(found[0]), text)


def _rest_of(clause: str) -> str:
    rest, courtesies = _COURTESY.subn(" ", clause)
    bare = _without_fillers(_OCCASION.sub(" ", rest))
    if _YOU.search(clause) and not telling_words(_ABOUT_YOU.sub(" ", bare)):
        return ""
    return bare if courtesies else _without_fillers(rest)


def _without_fillers(text: str) -> str:
    return _UNSPACED_FILLER.sub(" ", _FILLER.sub(" ", text))
