"""Turns a question, in English or Japanese, into the English terms that documentation uses."""

import re
import unicodedata
from string import ascii_lowercase

MAX_TERMS = 24


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _table(entries: str) -> dict[str, str]:
    return dict(entry.split("=") for entry in entries.split())


# Words that say nothing about the topic. The frameworks' names only choose who is asked.
_EMPTY = _set("""
    a about again also am an and another any anything are as at be been best between both but by can compare
    could d describe detail details did difference differences do does doing done each else every example
    examples explain for from get give go good had happen happens has have hello help hey hi how i if in into
    is it its just know let like ll m may me mean means more much must my need no not of ok okay on one or
    other our own please question re s several should show so some something stuff t tell than thank thanks
    that the their them then there these they thing things this those to up us use used using ve versus vs
    want was way we were what when where which who why will with work works would yes you your
    方法 教 使 使用 利用 何 知 場合 質問 説明 詳 違 比較 例 中 両方 助 願 ストランズ ラングチェーン
""")
FRAMEWORKS = _set("strands langchain langgraph")
_WHAT_IS_IT = re.compile(
    r"(?i)\W*(what('s| is| are) |tell me about |(?=.*(とは|って)))"
    r"(strands( agents)?|langchain|langgraph) ?(とは|って)?(何.*)?\W*"
)
_POINTS_BACK = re.compile(
    r"\b(it|that|this|them|those|more|what about|and in)\b|それ|その|もっと|詳しく", re.I
)

_ASKS_FOR_MORE = re.compile(r"\b(more|else|go on|continue|next)\b|もっと|詳しく|続き|続けて|他に", re.I)
_SMALL_TALK = re.compile(
    r"(\W*(hi|hello|hey|there|good (morning|afternoon|evening)|thanks?|you|a lot|(so|very) much|thx|cheers"
    r"|ok|okay|great|cool|(good)?bye|help( me)?|please|(who|what|how) are you|what (can|do) you (do|know))\b"
    r"|\W*(こんにちは|こんばんは|おはよう|ありがとう|どうも|ございます|ございました|何ができ(る|ますか))){1,6}\W*",
    re.I,
)

_GLOSSARY = _table("""
    エージェント=agent ツール=tool モデル=model プロンプト=prompt テンプレート=template メッセージ=message
    セッション=session フック=hook グラフ=graph ノード=node エッジ=edge スウォーム=swarm サーバ=server
    クライアント=client ストリーミング=stream ストリーム=stream キャンセル=cancel トレース=trace
    エクスポート=export メトリクス=metrics ログ=logging キャッシュ=cache メモリ=memory トークン=token
    ミドルウェア=middleware ベクトル=vector ベクター=vector ストア=store リトリーバ=retriever
    パーサ=parser パース=parse コールバック=callback イベント=event エラー=error リトライ=retry
    フォールバック=fallback コンテキスト=context ウィンドウ=window チャット=chat チェーン=chain
    チェックポイント=checkpoint ドキュメント=document ファイル=file カスタム=custom マルチ=multi
    システム=system プラグイン=plugin ガードレール=guardrail スキーマ=schema タイムアウト=timeout
    レート=rate バッチ=batch プロバイダ=provider 構造化=structured 出力=output 入力=input 会話=conversation
    履歴=history 要約=summarize 検索=search 類似=similarity 埋め込み=embedding 作成=create 作る=create
    作り=create 定義=define 実行=run 呼び出=call 保存=save 永続化=persist 削除=delete 追加=add 設定=config
    接続=connect 非同期=async 並列=parallel 状態=state 中断=interrupt 停止=stop 承認=approve 人間=human
    制限=limit 上限=limit 再試行=retry 例外=exception 画像=image 音声=audio 関数=function 応答=response
    分割=split 初期化=initialize 公開=expose 認証=auth 条件=conditional 分岐=branch 複数=multiple 記憶=memory
    更新=update 変更=change 結果=result 一覧=list 変換=convert 送信=send 登録=register 再開=resume
    自作=custom 独自=custom 回答=answer 返答=response 表示=display 可視化=visualize 図=diagram 構造=structure
    リアルタイム=realtime 逐次=incremental 少しずつ=incremental 使用量=usage 料金=cost コスト=cost 費用=cost
    協力=collaborate 連携=collaborate 順番=order 変数=variable 埋め込みたい=fill 埋め込む=fill 実行前=before
    前に=before 後に=after 実行後=after 古い=old 長く=long 長い=long 減ら=reduce 最近=recent 直近=recent
    ローカル=local 失敗=fail 別の=different 切り替=switch 個人情報=pii 隠=hide マスク=mask 覚え=remember
    一時停止=pause 止め=stop ユーザ=user 確認を=confirm 許可=permission 回数=number 再起動=restart 次の=next
    同時=parallel 並行=parallel ループ=loop テスト=test 長期=long 形式=schema 文書=document 監視=monitor
    ワークフロー=workflow スレッド=thread リモート=remote 外部=external 過去=past 進捗=progress
""")
_JAPANESE = re.compile("|".join(sorted(_GLOSSARY, key=len, reverse=True)))
_OTHER_WORD = re.compile(r"[ァ-ヺ][ァ-ヺー]+|[一-鿿]+|[^\W\x00-\x7fぁ-ヿ一-鿿]+")


def split_identifiers(text: str) -> str:
    """`ChatPromptTemplate` and `trim_messages` as separate words."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[_.]", " ", text)


def terms(question: str) -> list[str]:
    """The words that say what a question is about. None means that it is too vague to answer."""
    text = unicodedata.normalize("NFKC", question[:2000])
    if _WHAT_IS_IT.fullmatch(text):
        return ["overview"]
    text = re.sub(r"(?i)strands[ -]?agents|langchain|langgraph", " ", text)
    text = _JAPANESE.sub(lambda found: f" {_GLOSSARY[found[0]]} ", text)
    english = [
        word
        for word in re.findall(r"[a-z0-9]+", split_identifiers(text).lower())
        if word not in _EMPTY and FRAMEWORKS.isdisjoint(near(word))
    ]
    found = english or [word for word in _OTHER_WORD.findall(text) if word not in _EMPTY]
    return list(dict.fromkeys(found))[:MAX_TERMS]


def near(word: str) -> set[str]:
    """The word, and all that it may be a slip for. The first letter is taken to be right."""
    found = {word}
    for at in range(1, len(word) + 1) if 3 <= len(word) <= 20 and word.isalpha() else ():
        head = word[:at]
        tail = word[at:]
        found |= {head + tail[1:2] + tail[:1] + tail[2:], *(head + new + tail for new in ascii_lowercase)}
        if len(word) > 5:  # A short word with one letter less or changed is usually another word.
            found |= {head + new + tail[1:] for new in ("", *ascii_lowercase)}
    return found


def mentions(question: str, name: str) -> bool:
    """Whether the question has that name. A long one may have a typo."""
    text = unicodedata.normalize("NFKC", question[:2000]).lower()
    name = name.lower()
    if re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z])", text):
        return True
    return len(name) > 6 and not near(name).isdisjoint(re.findall("[a-z]+", text))


def is_small_talk(question: str) -> bool:
    """Whether it is only a greeting, thanks or a call for help."""
    return len(question) < 100 and bool(_SMALL_TALK.fullmatch(question))


def asks_for_more(question: str) -> bool:
    return bool(_ASKS_FOR_MORE.search(question)) and not terms(_ASKS_FOR_MORE.sub(" ", question))


def is_follow_up(question: str) -> bool:
    """Whether a question leans on the one before it, as "How do I test that?" does."""
    return len(terms(question)) <= 2 and bool(_POINTS_BACK.search(question))
