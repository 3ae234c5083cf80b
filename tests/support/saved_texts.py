"""Sentences in many languages, each with the code page in which Windows saves it."""
# ruff: noqa: RUF001

SENTENCES = {
    "gbk": (
        "请用一句话解释什么是人工智能。",
        "中国的首都是哪里？",
        "把下面这段话翻译成英文，并且保持原来的语气。",
        "今天天气怎么样",
    ),
    "cp950": (
        "請用一句話解釋什麼是人工智慧。",
        "台灣最高的山是哪一座？",
        "把下面這段話翻譯成英文，並且保持原來的語氣。",
        "今天天氣怎麼樣",
    ),
    "cp932": (
        "人工知能とは何かを一文で説明してください。",
        "日本の首都はどこですか？",
        "次の文章を英語に翻訳して、元の調子を保ってください。",
        "今日の天気は",
    ),
    "cp949": (
        "인공지능이 무엇인지 한 문장으로 설명해 주세요.",
        "한국의 수도는 어디입니까?",
        "다음 글을 영어로 번역하고 원래의 어조를 유지하세요.",
        "오늘 날씨 어때",
    ),
    "cp1251": (
        "Объясни одним предложением, что такое искусственный интеллект.",
        "Какая столица у Франции?",
        "Переклади цей текст англійською і збережи його тон.",
        "Привет, мир",
    ),
    "cp1250": (
        "Wyjaśnij jednym zdaniem, czym jest sztuczna inteligencja i dlaczego się rozwija.",
        "Jaké je hlavní město České republiky?",
        "Fordítsd le ezt a szöveget angolra, és őrizd meg a hangnemét.",
        "Która rzeka w Polsce jest najdłuższa?",
    ),
    "cp1252": (
        "Erkläre in einem Satz, warum Größe für Sprachmodelle wichtig ist.",
        "¿Cuál es la capital de España?",
        "Café crème à 3 €, “naïve”",
        "What’s the capital of France?",
        "Qual é a população de São Paulo?",
        "Hvor mange øer er der på Færøerne?",
        "Où se trouve la bibliothèque la plus proche ?",
        "It costs £20 – or 25 °C less.",
    ),
    "cp1253": ("Εξήγησε με μία πρόταση τι είναι η τεχνητή νοημοσύνη.", "Ποια είναι η πρωτεύουσα της Ελλάδας;"),
    "cp1254": ("Yapay zekânın ne olduğunu tek bir cümleyle açıklayın.", "Türkiye'nin başkenti neresidir?"),
    "cp1255": ("הסבר במשפט אחד מהי בינה מלאכותית.", "מהי בירת צרפת?"),
    "cp1256": ("اشرح في جملة واحدة ما هو الذكاء الاصطناعي.", "ما هي عاصمة مصر؟"),
    "cp1257": (
        "Vienu sakiniu paaiškinkite, kas yra dirbtinis intelektas ir kodėl jis svarbus.",
        "Kāda ir Latvijas galvaspilsēta?",
    ),
    "cp874": ("อธิบายในหนึ่งประโยคว่าปัญญาประดิษฐ์คืออะไร", "เมืองหลวงของประเทศไทยคืออะไร"),
}
