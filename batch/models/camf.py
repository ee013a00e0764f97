"""Context-aware matrix factorisation. Each dimension d has its own effect for its condition c_d."""

from pydantic import Field

from daypart.batch.models.mf import BiasedMF


class CAMFC(BiasedMF):
    """CAMF-C: one bias per condition, shared by all ratings.

        r(u, i, c) = μ + b_u + b_i + Σ_d B(c_d) + p_u·q_i

    Baltrunas, Ludwig and Ricci, "Matrix Factorization Techniques for Context Aware
    Recommendation", 2011.
    """

    name = "camf-c"
    context_owners = ("all",)


class CAMFCI(BiasedMF):
    """CAMF-CI: one bias per item and condition.

        r(u, i, c) = μ + b_u + b_i + Σ_d B(i, c_d) + p_u·q_i

    Baltrunas, Ludwig and Ricci, "Matrix Factorization Techniques for Context Aware
    Recommendation", 2011.
    """

    name = "camf-ci"
    context_owners = ("item",)


class CAMFCC(BiasedMF):
    """CAMF-CC: one bias per item category and condition. `category` names the category column.

        r(u, i, c) = μ + b_u + b_i + Σ_d B(category(i), c_d) + p_u·q_i

    Baltrunas, Ludwig and Ricci, "Matrix Factorization Techniques for Context Aware
    Recommendation", 2011.
    """

    name = "camf-cc"
    context_owners = ("category",)

    category: str = Field(default="category", min_length=1)

    @property
    def category_column(self) -> str:
        return self.category


class CAMFCU(BiasedMF):
    """CAMF-CU: one bias per user and condition.

        r(u, i, c) = μ + b_u + b_i + Σ_d B(u, c_d) + p_u·q_i

    Zheng, Mobasher and Burke, "The Role of Emotions in Context-aware Recommendation", 2013.
    """

    name = "camf-cu"
    context_owners = ("user",)


class CAMFCUCI(BiasedMF):
    """CAMF-CUCI: the effects of both CAMF-CU and CAMF-CI.

        r(u, i, c) = μ + b_u + b_i + Σ_d (B(u, c_d) + B(i, c_d)) + p_u·q_i

    Zheng, Mobasher and Burke, "CARSKit: A Java-Based Context-aware Recommendation Engine", 2015.
    """

    name = "camf-cuci"
    context_owners = ("user", "item")


class CAMFICS(BiasedMF):
    """CAMF-ICS: each condition scales the rating by its learned similarity to no context.

        r(u, i, c) = (μ + b_u + b_i + p_u·q_i) · Π_d sim(c_d)

    The original scales p_u·q_i alone, which would give an unknown user a rating of zero.

    Zheng, Mobasher and Burke, "Similarity-Based Context-aware Recommendation", 2015.
    """

    name = "camf-ics"
    context_owners = ("scale",)
